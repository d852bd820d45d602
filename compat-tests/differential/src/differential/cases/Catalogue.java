package differential.cases;

import differential.access.AccessTable;
import differential.random.RandomCases;
import differential.script.Case;
import java.util.List;
import java.util.stream.Stream;

/** Every case. A new file of cases gets a line in the list of each layout that runs it. */
public final class Catalogue {
    private Catalogue() {}

    public static List<Case> oneNode(List<Long> seeds) {
        return Stream.of(
                        ConnectionCases.ALL,
                        MetadataCases.ALL,
                        ProduceCases.ALL,
                        MalformedBatchCases.ALL,
                        CompressedFrameCases.ALL,
                        IdempotenceCases.ALL,
                        FetchCases.ALL,
                        FetchSessionCases.ALL,
                        OffsetLookupCases.ALL,
                        TopicAdminCases.ALL,
                        ConfigCases.ALL,
                        TieredConfigCases.SYSTEM_OFF,
                        ClusterCases.ALL,
                        LogDirCases.ONE_NODE,
                        ReplicaCases.ALL,
                        QuorumCases.ALL,
                        JoinGroupCases.ALL,
                        GenerationCases.ALL,
                        StaticMemberCases.ALL,
                        CommittedOffsetCases.ALL,
                        GroupAdminCases.ALL,
                        ShareGroupCases.ALL,
                        ShareSessionCases.ALL,
                        ShareFetchCases.ALL,
                        ShareAcknowledgeCases.ALL,
                        ShareOffsetCases.ALL,
                        ShareConfigCases.ALL,
                        DeadLetterCases.ALL,
                        TransactionCoordinatorCases.ALL,
                        TransactionalLogCases.ALL,
                        TransactionalOffsetCases.ALL,
                        TransactionAdminCases.ALL,
                        ConsumerGroupCases.ALL,
                        SubscriptionCases.ALL,
                        GroupConfigCases.ALL,
                        MigrationCases.ALL,
                        StreamsGroupCases.ALL,
                        StreamsTopologyCases.ALL,
                        StreamsTaskCases.ALL,
                        StreamsOffsetCases.ALL,
                        StreamsAdminCases.ALL,
                        StreamsConfigCases.ALL,
                        SaslCases.ALL,
                        ScramCases.ALL,
                        AclAdminCases.ALL,
                        AclModelCases.ALL,
                        AccessTable.ALL,
                        QuotaCases.ALL,
                        OffsetTopicIdCases.ALL,
                        MarkerVersionCases.ALL,
                        TokenCases.ALL,
                        TelemetryCases.ALL,
                        AddressQuotaCases.ALL,
                        MutationQuotaCases.ALL,
                        ClientMetricsCases.ALL,
                        IdentityCases.ONE_NODE,
                        RandomCases.all(seeds))
                .flatMap(List::stream)
                .toList();
    }

    /** The one-node cases that involve replicas or coordinators, followed by those that only a cluster can show. */
    public static List<Case> threeNodes(List<Long> seeds) {
        return Stream.of(
                        ProduceCases.ALL,
                        IdempotenceCases.ALL,
                        FetchCases.ALL,
                        FetchSessionCases.ALL,
                        OffsetLookupCases.ALL,
                        ReplicaCases.ALL,
                        JoinGroupCases.ALL,
                        GenerationCases.ALL,
                        StaticMemberCases.ALL,
                        CommittedOffsetCases.ALL,
                        GroupAdminCases.ALL,
                        ShareGroupCases.ALL,
                        ShareSessionCases.ALL,
                        ShareFetchCases.ALL,
                        ShareAcknowledgeCases.ALL,
                        ShareOffsetCases.ALL,
                        ShareConfigCases.ALL,
                        DeadLetterCases.ALL,
                        TransactionCoordinatorCases.ALL,
                        TransactionalLogCases.ALL,
                        TransactionalOffsetCases.ALL,
                        TransactionAdminCases.ALL,
                        ConsumerGroupCases.ALL,
                        SubscriptionCases.ALL,
                        GroupConfigCases.ALL,
                        MigrationCases.ALL,
                        StreamsGroupCases.ALL,
                        StreamsTopologyCases.ALL,
                        StreamsTaskCases.ALL,
                        StreamsOffsetCases.ALL,
                        StreamsAdminCases.ALL,
                        StreamsConfigCases.ALL,
                        RandomCases.all(seeds),
                        OffsetTopicIdCases.ALL,
                        MarkerVersionCases.ALL,
                        TokenCases.ALL,
                        TelemetryCases.ALL,
                        AddressQuotaCases.ALL,
                        MutationQuotaCases.ALL,
                        IdentityCases.THREE_NODES,
                        ReplicationCases.ALL,
                        NotLeaderCases.ALL,
                        FollowerReadCases.ALL,
                        LogDirCases.THREE_NODES,
                        NotCoordinatorCases.ALL,
                        ShareClusterCases.ALL,
                        LeadershipCases.ALL,
                        StoppedNodeCases.ALL)
                .flatMap(List::stream)
                .toList();
    }

    public static List<Case> tiered() {
        return Stream.of(TieredConfigCases.SYSTEM_ON, TieredOffsetCases.ALL, TieredReadCases.ALL, TieredRetentionCases.ALL)
                .flatMap(List::stream)
                .toList();
    }

    public static List<Case> tieredThreeNodes() {
        return TieredReplicaCases.ALL;
    }

    public static List<Case> logDirs() {
        return SeveralLogDirCases.ALL;
    }
}
