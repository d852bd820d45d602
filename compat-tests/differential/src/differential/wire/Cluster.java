package differential.wire;

import java.util.List;
import java.util.stream.IntStream;

/**
 * One side of the comparison: one node or three, with ids from 1.
 *
 * <p>Kafka and ottla would each spread leaders and coordinators in a way of their own, and their
 * responses would then name different nodes. On three nodes the suite therefore assigns the replicas
 * itself, so that each role below has the same node on both sides. The roles are on different nodes,
 * which makes every transaction cross the network between its coordinator and its partitions.
 *
 * @param product "Kafka" or "ottla"
 */
public record Cluster(String product, List<Broker> nodes) {
    /** Leads the partitions of the topics that cases create. */
    public static final int PARTITION_LEADER = 1;
    /** Leads every partition of {@code __consumer_offsets}. */
    public static final int GROUP_COORDINATOR = 2;
    /** Leads every partition of {@code __transaction_state}. */
    public static final int TRANSACTION_COORDINATOR = 3;

    public boolean isSingleNode() {
        return nodes.size() == 1;
    }

    public Broker node(int id) {
        return nodes.get(id - 1);
    }

    public List<Integer> nodeIds() {
        return replicasLedBy(1);
    }

    /** A replica assignment that has every node, with {@code leader} as the preferred leader. */
    public List<Integer> replicasLedBy(int leader) {
        return IntStream.range(0, nodes.size()).mapToObj(i -> (leader - 1 + i) % nodes.size() + 1).toList();
    }

    /** The id of the node that the request names, or else of the node that a client would send it to. */
    public int destinationOf(Request request) {
        if (request.node() != null) {
            return request.node();
        }
        if (isSingleNode()) {
            return 1;
        }
        return switch (request.api()) {
            case JOIN_GROUP, SYNC_GROUP, HEARTBEAT, LEAVE_GROUP, DESCRIBE_GROUPS, LIST_GROUPS, DELETE_GROUPS,
                    OFFSET_COMMIT, OFFSET_FETCH, OFFSET_DELETE, TXN_OFFSET_COMMIT,
                    CONSUMER_GROUP_HEARTBEAT, CONSUMER_GROUP_DESCRIBE -> GROUP_COORDINATOR;
            case SHARE_GROUP_HEARTBEAT, SHARE_GROUP_DESCRIBE,
                    DESCRIBE_SHARE_GROUP_OFFSETS, ALTER_SHARE_GROUP_OFFSETS, DELETE_SHARE_GROUP_OFFSETS -> GROUP_COORDINATOR;
            case STREAMS_GROUP_HEARTBEAT, STREAMS_GROUP_DESCRIBE, STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE -> GROUP_COORDINATOR;
            case INIT_PRODUCER_ID, ADD_PARTITIONS_TO_TXN, ADD_OFFSETS_TO_TXN, END_TXN,
                    DESCRIBE_TRANSACTIONS, LIST_TRANSACTIONS -> TRANSACTION_COORDINATOR;
            // Any broker serves metadata and forwards admin requests, so those go to the leader too.
            default -> PARTITION_LEADER;
        };
    }
}
