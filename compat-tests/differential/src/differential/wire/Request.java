package differential.wire;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * A request that fits every version of its API: fields that a version lacks are left out when it
 * is encoded.
 *
 * @param version null to let the session choose
 * @param view edits a copy of the answer before it is compared
 */
public record Request(
        ApiKeys api, Integer version, String clientId, Map<String, Object> fields, Consumer<JsonNode> view) {

    public static Request request(ApiKeys api, String template, Object... arguments) {
        return new Request(api, null, "differential", Fields.of(template, arguments), answer -> {});
    }

    /** Adds or replaces top-level fields. */
    public Request with(String template, Object... arguments) {
        Map<String, Object> merged = new LinkedHashMap<>(fields);
        merged.putAll(Fields.of(template, arguments));
        return new Request(api, version, clientId, merged, view);
    }

    public Request at(int fixedVersion) {
        return new Request(api, fixedVersion, clientId, fields, view);
    }

    public Request from(String client) {
        return new Request(api, version, client, fields, view);
    }

    public Request comparing(Consumer<JsonNode> edit) {
        return new Request(api, version, clientId, fields, view.andThen(edit));
    }
}
