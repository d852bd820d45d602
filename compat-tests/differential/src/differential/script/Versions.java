package differential.script;

import com.fasterxml.jackson.databind.JsonNode;
import differential.wire.Answers;
import differential.wire.Connection;
import differential.wire.Request;
import java.net.InetSocketAddress;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.kafka.common.protocol.ApiKeys;

/** The versions under test: those that a broker advertises. */
public final class Versions {
    private final Map<ApiKeys, List<Integer>> byApi = new EnumMap<>(ApiKeys.class);

    public static Versions advertisedBy(InetSocketAddress broker) {
        JsonNode answer;
        try (Connection connection = new Connection(broker)) {
            answer = connection.call(Request.request(ApiKeys.API_VERSIONS, "").at(0));
        }
        if (!Answers.succeeded(answer)) {
            throw new IllegalStateException(broker + " answered ApiVersions with " + answer);
        }
        Versions versions = new Versions();
        for (JsonNode api : answer.get("apiKeys")) {
            IntStream range = IntStream.rangeClosed(api.get("minVersion").asInt(), api.get("maxVersion").asInt());
            versions.byApi.put(ApiKeys.forId(api.get("apiKey").asInt()), range.boxed().toList());
        }
        return versions;
    }

    /** Drops the APIs that are not named, and the versions above each one's limit. */
    public void limitTo(Map<String, Integer> newestByName) {
        byApi.keySet().removeIf(api -> !newestByName.containsKey(api.name));
        byApi.replaceAll((api, all) -> all.stream().filter(v -> v <= newestByName.get(api.name)).toList());
    }

    public Set<ApiKeys> apis() {
        return byApi.keySet();
    }

    public List<Integer> of(ApiKeys api) {
        return byApi.getOrDefault(api, List.of());
    }

    public int newest(ApiKeys api) {
        List<Integer> all = of(api);
        if (all.isEmpty()) {
            throw new IllegalStateException("needs " + api.name + ", which is not advertised");
        }
        return all.get(all.size() - 1);
    }
}
