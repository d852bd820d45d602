package differential.cases;

import static differential.fixtures.Quorum.METADATA_LOG;
import static differential.fixtures.Quorum.describe;
import static differential.fixtures.Quorum.describeMetadataLog;
import static differential.fixtures.Quorum.partitions;
import static differential.fixtures.Topics.metadata;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_RAFT_VOTER;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_QUORUM;
import static org.apache.kafka.common.protocol.ApiKeys.REMOVE_RAFT_VOTER;
import static org.apache.kafka.common.protocol.ApiKeys.UNREGISTER_BROKER;

import com.fasterxml.jackson.databind.JsonNode;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.Uuid;

/**
 * The metadata quorum and the cluster's members. No step asks to remove or unregister node 1, since
 * a broker that obeyed would be of no use to the other cases.
 */
final class QuorumCases {
    // Kafka refuses a change of voters while another is pending, so those cases run alone.
    static final List<Case> ALL = List.of(
            Case.of("describe-quorum/one-voter", DESCRIBE_QUORUM, s -> s.check("the metadata log", describeMetadataLog())),
            Case.of("describe-quorum/errors", DESCRIBE_QUORUM, QuorumCases::describeErrors),
            Case.of("unregister-broker/errors", UNREGISTER_BROKER, QuorumCases::unregisterErrors),
            Case.of("add-raft-voter/errors", ADD_RAFT_VOTER, QuorumCases::addErrors).as(Case.Kind.EXCLUSIVE),
            Case.of("remove-raft-voter/errors", REMOVE_RAFT_VOTER, QuorumCases::removeErrors).as(Case.Kind.EXCLUSIVE));

    private static final Uuid UNUSED_DIRECTORY = new Uuid(0x1234, 0x5678);

    private QuorumCases() {}

    private static void describeErrors(Session s) {
        s.check("another topic", describe(partitions(s.name("missing"), 0)));
        s.check("another partition", describe(partitions(METADATA_LOG, 1)));
        s.check("no topics", describe());
        s.check("no partitions", describe(partitions(METADATA_LOG)));
        s.check("two partitions", describe(partitions(METADATA_LOG, 1, 0)));
        s.check("the partition twice", describe(partitions(METADATA_LOG, 0, 0)));
        s.check("two topics", describe(partitions(METADATA_LOG, 0), partitions(s.name("missing"), 0)));
    }

    private static void unregisterErrors(Session s) {
        s.check("unknown broker", request(UNREGISTER_BROKER, "brokerId: 2"));
        s.check("negative id", request(UNREGISTER_BROKER, "brokerId: -1"));
        s.check("nothing changed", metadata());
    }

    private static void addErrors(Session s) {
        JsonNode cluster = s.setUp(metadata());
        // Kafka connects to a would-be voter, so the only address given is the broker's own.
        Map<String, Object> listener = Fields.of("name: 'CONTROLLER', host: ?, port: ?",
                cluster.at("/brokers/0/host").asText(), cluster.at("/brokers/0/port").asInt());
        Request add = request(ADD_RAFT_VOTER, "clusterId: ?, timeoutMs: 1000, voterId: 2, voterDirectoryId: ?, listeners: [?]",
                cluster.get("clusterId").asText(), UNUSED_DIRECTORY, listener);
        JsonNode voter = s.setUp(describeMetadataLog()).at("/topics/0/partitions/0/currentVoters/0");
        Uuid directory = Uuid.fromString(voter.get("replicaDirectoryId").asText());

        s.check("already a voter", add.with("voterId: 1, voterDirectoryId: ?", directory));
        s.check("a voter's id with another directory", add.with("voterId: 1"));
        s.check("no cluster id", add.with("clusterId: null, voterId: 1"));
        s.check("another cluster", add.with("clusterId: 'another'"));
        s.check("another cluster and no directory id", add.with("clusterId: 'another', voterDirectoryId: ?", Uuid.ZERO_UUID));
        s.check("no directory id", add.with("voterDirectoryId: ?", Uuid.ZERO_UUID));
        s.check("a voter's id and no directory id", add.with("voterId: 1, voterDirectoryId: ?", Uuid.ZERO_UUID));
        s.check("negative id", add.with("voterId: -1"));
        s.check("no listeners", add.with("listeners: []"));
        s.check("a voter's id and no listeners", add.with("voterId: 1, listeners: []"));
        s.check("a node that never fetched", add);
        if (s.version() >= 1) {
            s.check("already a voter, without waiting for the commit",
                    add.with("voterId: 1, voterDirectoryId: ?, ackWhenCommitted: false", directory));
            s.check("a node that never fetched, without waiting for the commit", add.with("ackWhenCommitted: false"));
        }
        s.check("nothing changed", describeMetadataLog());
    }

    private static void removeErrors(Session s) {
        Request remove = request(REMOVE_RAFT_VOTER, "clusterId: ?, voterId: 2, voterDirectoryId: ?",
                s.setUp(metadata()).get("clusterId").asText(), UNUSED_DIRECTORY);
        s.check("not a voter", remove);
        s.check("no cluster id", remove.with("clusterId: null"));
        s.check("another cluster", remove.with("clusterId: 'another'"));
        s.check("another cluster and no directory id", remove.with("clusterId: 'another', voterDirectoryId: ?", Uuid.ZERO_UUID));
        s.check("no directory id", remove.with("voterDirectoryId: ?", Uuid.ZERO_UUID));
        s.check("negative id", remove.with("voterId: -1"));
        s.check("nothing changed", describeMetadataLog());
    }
}
