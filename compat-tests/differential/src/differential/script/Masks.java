package differential.script;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.BinaryNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.wire.Answers;
import differential.wire.Broker;
import differential.wire.Cluster;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/**
 * Replaces what two brokers cannot agree on. An id always gets the same placeholder within a run,
 * so a wrong id still shows, and values that mean "none" (-1, null, the zero id) are never masked.
 */
public final class Masks {
    /** The base of record timestamps: too recent for retention, too old to be taken for the broker's clock. */
    public static final long T0 = System.currentTimeMillis() - TimeUnit.HOURS.toMillis(2);

    private static final long CLOCK_TOLERANCE_MS = TimeUnit.MINUTES.toMillis(5);
    private static final JsonNodeFactory JSON = JsonNodeFactory.instance;
    private static final Pattern MEMBER_SUFFIX = Pattern.compile("\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}");
    private static final Pattern BASE64_ID = Pattern.compile("[\\w-]{22}");

    private final String prefix;
    private final Cluster cluster;
    private final Map<String, Map<String, String>> placeholders = new HashMap<>();

    Masks(String prefix, Cluster cluster) {
        this.prefix = prefix;
        this.cluster = cluster;
    }

    /** Fixes a topic id's placeholder, which then does not depend on where the id first appears. */
    public void nameTopicId(Uuid id, String topic) {
        ids("topic").putIfAbsent(id.toString(), "<id of " + text(topic) + ">");
    }

    /** Numbers a producer id now, and not where it first appears. */
    public void numberProducerId(long id) {
        placeholder("producer", Long.toString(id));
    }

    /** Numbers a delegation token now, and not where it first appears. */
    public void numberToken(String id, byte[] hmac) {
        placeholder("token", id);
        maskHmac(hmac);
    }

    JsonNode apply(ApiKeys api, JsonNode answer) {
        return mask(api, "", answer);
    }

    String text(String raw) {
        return MEMBER_SUFFIX.matcher(raw.replace(prefix, "~")).replaceAll(id -> placeholder("member", id.group()));
    }

    private JsonNode mask(ApiKeys api, String field, JsonNode node) {
        if (node.isObject()) {
            ObjectNode masked = JSON.objectNode();
            // Beside an error, a producer id of 0 is a filler, and not the first id that a broker gives out.
            boolean filler = node.path("errorCode").asInt() != 0 && node.path("producerId").asLong(-1) == 0;
            for (var entry : node.properties()) {
                String key = entry.getKey();
                masked.set(key, filler && key.equals("producerId") ? entry.getValue() : mask(api, key, entry.getValue()));
            }
            return masked;
        }
        if (node.isArray()) {
            return maskArray(api, field, node);
        }
        if (node instanceof BinaryNode hmac && field.equals("hmac")) {
            return JSON.textNode(maskHmac(hmac.binaryValue()));
        }
        if (node instanceof BinaryNode bytes) {
            return JSON.textNode(text(new String(bytes.binaryValue(), StandardCharsets.ISO_8859_1)));
        }
        if (node.isTextual()) {
            return JSON.textNode(maskText(field, node.asText()));
        }
        String masked = node.isNumber() ? maskNumber(api, field, node.asLong()) : null;
        return masked == null ? node : JSON.textNode(masked);
    }

    /** An unordered array of structs becomes an object with keys such as {@code [retention.ms]}. */
    private JsonNode maskArray(ApiKeys api, String field, JsonNode array) {
        List<JsonNode> elements = new ArrayList<>();
        array.forEach(elements::add);
        boolean unordered = HashOrder.appliesTo(api, field) || !cluster.isSingleNode() && HashOrder.isSetOfNodes(field);
        if (unordered) {
            elements.sort(Comparator.comparing((JsonNode e) -> HashOrder.identity(api, e)).thenComparing(e -> Answers.errorCodes(e).toString()));
        }
        elements.replaceAll(element -> mask(api, field, element));
        if (!unordered || elements.isEmpty() || !elements.get(0).isObject()) {
            return new ArrayNode(JSON, elements);
        }
        ObjectNode keyed = JSON.objectNode();
        for (JsonNode element : elements) {
            String key = "[" + HashOrder.identity(api, element) + "]";
            while (keyed.has(key)) {
                key += "[again]";
            }
            keyed.set(key, element);
        }
        return keyed;
    }

    private String maskText(String field, String value) {
        return switch (field) {
            case "topicId" -> value.equals(Uuid.ZERO_UUID.toString()) ? "<zero id>" : placeholder("topic", value);
            case "replicaDirectoryId" -> value.equals(Uuid.ZERO_UUID.toString()) ? "<zero id>" : placeholder("directory", value);
            case "clusterId" -> BASE64_ID.matcher(value).matches() ? placeholder("cluster", value) : value;
            case "memberId" -> BASE64_ID.matcher(value).matches() ? placeholder("member", value) : text(value);
            case "tokenId" -> BASE64_ID.matcher(value).matches() ? placeholder("token", value) : value;
            case "clientInstanceId" -> value.equals(Uuid.ZERO_UUID.toString()) ? "<zero id>" : placeholder("client instance", value);
            case "logDir" -> value.startsWith("/") ? "<absolute path>" : value;
            case "documentation" -> value.isEmpty() ? value : "<text>";
            default -> text(value);
        };
    }

    /** Returns null for a number that is compared as it is. */
    private String maskNumber(ApiKeys api, String field, long value) {
        if (Answers.isErrorCode(field)) {
            return value == 0 ? null : value + " " + Errors.forCode((short) value).name();
        }
        return switch (field) {
            case "producerId" -> value < 0 ? null : placeholder("producer", Long.toString(value));
            case "sessionId" -> value == 0 ? null : placeholder("session", Long.toString(value));
            case "subscriptionId" -> value == 0 ? null : placeholder("subscription", Long.toString(value));
            case "issueTimestamp", "issueTimestampMs", "expiryTimestamp", "expiryTimestampMs", "maxTimestampMs" -> maskTokenTime(value);
            case "maxTimestamp" -> api == ApiKeys.DESCRIBE_DELEGATION_TOKEN ? maskTokenTime(value) : maskTime(value);
            case "port" -> maskPort(value);
            // Kafka names a live broker at random, because clients cannot reach its controllers.
            case "controllerId" -> !cluster.isSingleNode() && cluster.nodeIds().contains((int) value) ? "<a broker>" : null;
            case "totalBytes", "usableBytes" -> value > 0 ? "<disk space>" : null;
            case "finalizedFeaturesEpoch" -> value >= 0 ? "<metadata offset>" : null;
            // Zero is what these fields hold beside an error.
            case "leaderEpoch" -> api == ApiKeys.DESCRIBE_QUORUM && value > 0 ? "<quorum epoch>" : null;
            case "highWatermark", "logEndOffset" -> api == ApiKeys.DESCRIBE_QUORUM && value > 0 ? "<metadata offset>" : null;
            case "timestamp", "baseTimestamp", "lastTimestamp", "logAppendTimeMs",
                    "transactionStartTimeMs", "lastFetchTimestamp", "lastCaughtUpTimestamp" -> maskTime(value);
            default -> null;
        };
    }

    private String maskPort(long port) {
        for (int id : cluster.nodeIds()) {
            Broker node = cluster.node(id);
            String owner = cluster.isSingleNode() ? "" : " of node " + id;
            if (port == node.sasl().getPort()) {
                return "<SASL port" + owner + ">";
            }
            if (port == node.plaintext().getPort()) {
                return "<PLAINTEXT port" + owner + ">";
            }
        }
        return null;
    }

    private static String maskTime(long time) {
        if (Math.abs(time - System.currentTimeMillis()) < CLOCK_TOLERANCE_MS) {
            return "<clock>";
        }
        return time >= T0 ? "T0+" + (time - T0) : null;
    }

    /** The cases give tokens lifetimes of whole hours, so the nearest hour tells them apart. */
    private static String maskTokenTime(long time) {
        double hours = (double) (time - System.currentTimeMillis()) / TimeUnit.HOURS.toMillis(1);
        return time > 0 ? "<clock + " + Math.round(hours) + " h>" : null;
    }

    private String maskHmac(byte[] hmac) {
        return hmac.length == 0 ? "" : placeholder("HMAC", Base64.getEncoder().encodeToString(hmac)) + " of " + hmac.length + " bytes";
    }

    private String placeholder(String kind, String id) {
        Map<String, String> known = ids(kind);
        String next = "<" + kind + " " + (known.size() + 1) + ">";
        return known.computeIfAbsent(id, unseen -> next);
    }

    private Map<String, String> ids(String kind) {
        return placeholders.computeIfAbsent(kind, unseen -> new HashMap<>());
    }
}
