package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.Topics.metadata;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLUSTER;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.UPDATE_FEATURES;

import differential.fixtures.Batch;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** The small cluster-wide APIs: description, log directories and features. */
final class ClusterCases {
    static final List<Case> ALL = List.of(
            Case.of("describe-cluster/endpoints", DESCRIBE_CLUSTER, ClusterCases::describeCluster),
            Case.of("describe-log-dirs/sizes", DESCRIBE_LOG_DIRS, ClusterCases::logDirs),
            Case.of("update-features/levels", UPDATE_FEATURES, ClusterCases::features));

    private ClusterCases() {}

    private static void describeCluster(Session s) {
        s.check("brokers", request(DESCRIBE_CLUSTER, ""));
        s.check("same cluster id as in Metadata", metadata());
        s.check("authorized operations", request(DESCRIBE_CLUSTER, "includeClusterAuthorizedOperations: true"));
        if (s.version() >= 1) {
            s.check("controllers", request(DESCRIBE_CLUSTER, "endpointType: 2"));
            s.check("unknown endpoint type", request(DESCRIBE_CLUSTER, "endpointType: 9"));
        }
        if (s.version() >= 2) {
            s.check("fenced brokers too", request(DESCRIBE_CLUSTER, "includeFencedBrokers: true"));
        }
    }

    private static void logDirs(Session s) {
        Topic t = Topics.create(s, "t", 2);
        append(s, t, 1, Batch.of(3), Batch.of(1));
        s.check("named partitions", request(DESCRIBE_LOG_DIRS, "topics: [{topic: ?, partitions: [1, 7]}]", t));
        s.check("unknown topic", request(DESCRIBE_LOG_DIRS, "topics: [{topic: ?, partitions: [0]}]", Topics.missing(s)));
        s.check("no topics", request(DESCRIBE_LOG_DIRS, "topics: []"));
        s.check("all topics", request(DESCRIBE_LOG_DIRS, "topics: null").comparing(s.ownEntries("/results/0/topics", "name")));
    }

    /** No step changes a level, since other cases depend on them. */
    private static void features(Session s) {
        s.check("the current level", update("transaction.version", 2));
        s.check("above the supported range", update("transaction.version", 99));
        s.check("negative level", update("transaction.version", -1));
        s.check("downgrade without consent", update("transaction.version", 1));
        s.check("unknown feature", update("no.such.feature", 1));
        s.check("no updates", update("", 0).with("featureUpdates: []"));
        s.check("one good, one bad", update("", 0).with("featureUpdates: [{feature: 'group.version', maxVersionLevel: 1}, "
                + "{feature: 'transaction.version', maxVersionLevel: 99}]"));
        if (s.version() >= 1) {
            String downgrade = "validateOnly: true, featureUpdates: [{feature: 'transaction.version', maxVersionLevel: 1, upgradeType: ?}]";
            s.check("safe downgrade, validate only", update("", 0).with(downgrade, 2));
            s.check("unknown upgrade type", update("", 0).with(downgrade, 9));
        }
    }

    private static Request update(String feature, int level) {
        return request(UPDATE_FEATURES, "featureUpdates: [{feature: ?, maxVersionLevel: ?}]", feature, level);
    }
}
