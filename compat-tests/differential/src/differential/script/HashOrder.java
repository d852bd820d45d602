package differential.script;

import static java.util.stream.Collectors.joining;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import org.apache.kafka.common.protocol.ApiKeys;

/** The arrays that Kafka fills from a hash table or shuffles. All others are compared in order. */
final class HashOrder {
    /** The fields that tell the elements of such an array apart, by preference. */
    private static final List<String> IDENTITIES = List.of("name", "topic", "topicName", "topicId", "groupId",
            "memberId", "transactionalId", "producerId", "partitionIndex", "index", "resourceName", "feature", "apiKey",
            "user", "mechanism", "entityType", "key", "nodeId", "brokerId", "subtopologyId", "tokenId");
    /** An ACL has no name. It is told apart by all of these. */
    private static final List<String> ACL_FIELDS =
            List.of("resourceType", "patternType", "resourceName", "principal", "host", "operation", "permissionType");

    private HashOrder() {}

    static boolean appliesTo(ApiKeys api, String field) {
        List<String> unordered = switch (api) {
            case PRODUCE -> List.of("responses", "partitionResponses");
            case LIST_OFFSETS, METADATA, OFFSET_FETCH, DELETE_RECORDS, DESCRIBE_LOG_DIRS, DESCRIBE_TRANSACTIONS ->
                    List.of("topics", "partitions");
            case ALTER_REPLICA_LOG_DIRS -> List.of("results", "partitions");
            case JOIN_GROUP -> List.of("members");
            case DESCRIBE_GROUPS, LIST_GROUPS -> List.of("groups", "members");
            case API_VERSIONS -> List.of("apiKeys", "supportedFeatures", "finalizedFeatures");
            case CREATE_TOPICS -> List.of("topics", "configs");
            case DELETE_TOPICS -> List.of("responses");
            case DESCRIBE_CONFIGS -> List.of("configs");
            case DELETE_GROUPS, UPDATE_FEATURES -> List.of("results");
            case LIST_CONFIG_RESOURCES -> List.of("configResources");
            case SHARE_GROUP_HEARTBEAT, SHARE_GROUP_DESCRIBE ->
                    List.of("groups", "members", "topicPartitions", "partitions", "subscribedTopicNames");
            case SHARE_FETCH, SHARE_ACKNOWLEDGE, DESCRIBE_SHARE_GROUP_OFFSETS, ALTER_SHARE_GROUP_OFFSETS,
                    DELETE_SHARE_GROUP_OFFSETS -> List.of("responses", "topics", "partitions");
            case ADD_PARTITIONS_TO_TXN ->
                    List.of("resultsByTopicV3AndBelow", "resultsByTransaction", "topicResults", "resultsByPartition");
            case WRITE_TXN_MARKERS -> List.of("markers", "topics", "partitions");
            case DESCRIBE_PRODUCERS -> List.of("activeProducers");
            case LIST_TRANSACTIONS -> List.of("transactionStates", "unknownStateFilters");
            case CONSUMER_GROUP_HEARTBEAT, CONSUMER_GROUP_DESCRIBE ->
                    List.of("groups", "members", "topicPartitions", "partitions", "subscribedTopicNames");
            case DESCRIBE_DELEGATION_TOKEN -> List.of("tokens");
            case GET_TELEMETRY_SUBSCRIPTIONS -> List.of("requestedMetrics");
            case SASL_HANDSHAKE -> List.of("mechanisms");
            case STREAMS_GROUP_HEARTBEAT -> List.of("activeTasks", "standbyTasks", "partitionsByUserEndpoint",
                    "activePartitions", "standbyPartitions");
            case STREAMS_GROUP_DESCRIBE -> List.of("groups", "members", "clientTags", "topicConfigs");
            case DESCRIBE_ACLS -> List.of("resources", "acls");
            case DELETE_ACLS -> List.of("matchingAcls");
            case DESCRIBE_CLIENT_QUOTAS, ALTER_CLIENT_QUOTAS -> List.of("entries", "entity", "values");
            case DESCRIBE_USER_SCRAM_CREDENTIALS, ALTER_USER_SCRAM_CREDENTIALS -> List.of("results", "credentialInfos");
            default -> List.of();
        };
        return unordered.contains(field);
    }

    /** Kafka keeps these in sets. A list of replicas is not among them, since its first is the preferred leader. */
    static boolean isSetOfNodes(String field) {
        return List.of("brokers", "nodeEndpoints", "isrNodes").contains(field);
    }

    static String identity(ApiKeys api, JsonNode element) {
        if (api == ApiKeys.DESCRIBE_ACLS || api == ApiKeys.DELETE_ACLS) {
            return ACL_FIELDS.stream().filter(element::has).map(field -> element.get(field).asText()).collect(joining(" "));
        }
        if (api == ApiKeys.STREAMS_GROUP_HEARTBEAT && element.has("userEndpoint")) {
            return element.at("/userEndpoint/host").asText();
        }
        if (element.has("entity")) {
            return element.get("entity").valueStream()
                    .map(part -> part.get("entityType").asText() + "=" + part.get("entityName").asText())
                    .sorted()
                    .collect(joining(" "));
        }
        return IDENTITIES.stream()
                .filter(element::hasNonNull)
                .map(field -> element.get(field).asText())
                .findFirst()
                .orElse(element.asText());
    }
}
