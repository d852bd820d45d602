package differential.wire;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * A request that fits every version of its API: fields that a version lacks are left out when it
 * is encoded.
 *
 * @param version null to let the session choose
 * @param node the id of the node to send it to, or null for the leader or coordinator that its API needs
 * @param view edits a copy of the answer before it is compared
 */
public record Request(
        ApiKeys api, Integer version, Integer node, User user, String clientId, Map<String, Object> fields,
        Consumer<JsonNode> view) {

    public static Request request(ApiKeys api, String template, Object... arguments) {
        return new Request(api, null, null, User.ADMIN, "differential", Fields.of(template, arguments), answer -> {});
    }

    /** Adds or replaces top-level fields. */
    public Request with(String template, Object... arguments) {
        return with(Fields.of(template, arguments));
    }

    public Request with(Map<String, Object> more) {
        Map<String, Object> merged = new LinkedHashMap<>(fields);
        merged.putAll(more);
        return new Request(api, version, node, user, clientId, merged, view);
    }

    /** Appends the other request's top-level arrays to this one's. */
    public Request and(Request other) {
        Map<String, Object> joined = new LinkedHashMap<>();
        fields.forEach((name, value) -> {
            if (value instanceof List<?> own && other.fields.get(name) instanceof List<?> more) {
                joined.put(name, Stream.concat(own.stream(), more.stream()).toList());
            }
        });
        return with(joined);
    }

    public Request at(int fixedVersion) {
        return new Request(api, fixedVersion, node, user, clientId, fields, view);
    }

    public Request to(int nodeId) {
        return new Request(api, version, nodeId, user, clientId, fields, view);
    }

    public Request by(User sender) {
        return new Request(api, version, node, sender, clientId, fields, view);
    }

    public Request from(String client) {
        return new Request(api, version, node, user, client, fields, view);
    }

    public Request comparing(Consumer<JsonNode> edit) {
        return new Request(api, version, node, user, clientId, fields, view.andThen(edit));
    }
}
