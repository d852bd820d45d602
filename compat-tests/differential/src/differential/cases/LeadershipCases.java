package differential.cases;

import static differential.fixtures.Partitions.PREFERRED;
import static differential.fixtures.Partitions.awaitLeaderAndIsr;
import static differential.fixtures.Partitions.elect;
import static differential.fixtures.Partitions.listReassignments;
import static differential.fixtures.Partitions.move;
import static differential.fixtures.Partitions.moves;
import static differential.fixtures.Partitions.partitions;
import static differential.fixtures.Partitions.reassign;
import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.EARLIEST;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.endOfEpoch;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.fetchWith;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.fixtures.Topics.describePartitions;
import static differential.fixtures.Topics.metadata;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_PARTITION_REASSIGNMENTS;
import static org.apache.kafka.common.protocol.ApiKeys.ELECT_LEADERS;

import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Reassignments and preferred elections that move a partition, and what its new leader knows. */
final class LeadershipCases {
    // These run alone, because other cases elect the preferred leaders of all topics and list all reassignments.
    static final List<Case> ALL = List.of(
            Case.of("leadership/preferred-election", ELECT_LEADERS, LeadershipCases::preferredElection).as(Case.Kind.EXCLUSIVE),
            Case.of("leadership/reassignment", ALTER_PARTITION_REASSIGNMENTS, LeadershipCases::reassignment).as(Case.Kind.EXCLUSIVE),
            Case.of("leadership/replication-factor", ALTER_PARTITION_REASSIGNMENTS, LeadershipCases::replicationFactor)
                    .since(1).as(Case.Kind.EXCLUSIVE),
            Case.of("leadership/producers", ELECT_LEADERS, LeadershipCases::producers).since(2).as(Case.Kind.EXCLUSIVE));

    private LeadershipCases() {}

    private static void preferredElection(Session s) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(3));
        s.check("prefer node 2", reassign(moves(t, move(0, 2, 1, 3))));
        Topics.settle(s);
        s.check("node 1 still leads", metadata(t.name()));
        s.check("the election", elect(PREFERRED, partitions(t, 0)));
        awaitLeaderAndIsr(s, t, 2, 1, 2, 3);
        s.check("node 2 leads", describePartitions(t.name()));
        s.check("a second election", elect(PREFERRED, partitions(t, 0)));
        s.check("produce to the old leader", produce(t, 0, Batch.of(1)).to(1));
        s.check("produce to the new leader", produce(t, 0, Batch.of(2)).to(2));
        s.check("batches of both leader epochs", fetch(t, 0, 0).to(2));
        for (int epoch = 0; epoch <= 2; epoch++) {
            s.check("fetch in epoch " + epoch, fetchWith(t, 5, "currentLeaderEpoch", epoch).to(2));
            s.check("the end of epoch " + epoch, endOfEpoch(t, 0, epoch, -1).to(2));
        }
        s.check("fetch from the old leader in its epoch", fetchWith(t, 3, "currentLeaderEpoch", 0).to(1));
        s.check("a diverging epoch", fetchWith(t, 4, "lastFetchedEpoch", 0).to(2));
        s.check("the earliest offset", listOffsets(t, 0, EARLIEST).to(2));
        s.check("the latest offset", listOffsets(t, 0, LATEST).to(2));
    }

    private static void reassignment(Session s) {
        Topic t = Topics.createOn(s, "t", List.of(1, 2));
        append(s, t, 0, Batch.of(3), Batch.of(2));
        s.setUp(deleteRecords(t, 0, 3));
        s.check("from nodes 1 and 2 to nodes 3 and 2", reassign(moves(t, move(0, 3, 2))));
        awaitLeaderAndIsr(s, t, 3, 2, 3);
        s.check("none in progress", listReassignments(t, 0));
        s.check("the new replicas", describePartitions(t.name()));
        s.check("the new replica has the records", fetch(t, 0, 3).to(3));
        s.check("the new replica has the log start offset", fetch(t, 0, 2).to(3));
        s.check("produce to the removed replica", produce(t, 0, Batch.of(1)).to(1));
        s.check("fetch from the removed replica", fetch(t, 0, 3).to(1));
        s.check("produce to the new leader", produce(t, 0, Batch.of(1)).to(3));
    }

    private static void replicationFactor(Session s) {
        Topic t = Topics.createOn(s, "t", List.of(1));
        append(s, t, 0, Batch.of(3));
        Request grow = reassign(moves(t, move(0, 1, 2, 3)));
        s.check("a change is not allowed", grow.with("allowReplicationFactorChange: false"));
        s.check("from one replica to three", grow);
        awaitLeaderAndIsr(s, t, 1, 1, 2, 3);
        s.check("three replicas", describePartitions(t.name()));
        s.check("from three replicas to two", reassign(moves(t, move(0, 1, 3))));
        awaitLeaderAndIsr(s, t, 1, 1, 3);
        s.check("two replicas", describePartitions(t.name()));
    }

    /** A follower builds its producer state from the batches that it copies, and needs it once it leads. */
    private static void producers(Session s) {
        Topic t = Topics.create(s, "t", 1);
        long producerId = Producer.idempotentId(s);
        Request first = produce(t, 0, Batch.of(2).producer(producerId, 0, 0));
        s.setUp(first);
        Producer aborted = new Producer(s, "aborted");
        aborted.write(t, 0, 0, 1);
        aborted.finish(false);
        Producer open = new Producer(s, "open");
        open.write(t, 0, 0, 1);
        s.setUp(reassign(moves(t, move(0, 2, 1, 3))));
        s.setUp(elect(PREFERRED, partitions(t, 0)));
        awaitLeaderAndIsr(s, t, 2, 1, 2, 3);
        s.check("the producers", describeProducers(t, 0).to(2));
        s.check("a retry of a batch that the old leader took", first.to(2));
        s.check("a gap in the sequence", produce(t, 0, Batch.of(1).producer(producerId, 0, 5)).to(2));
        s.check("the transaction holds the last stable offset back", readCommitted(fetch(t, 0, 0)).to(2));
        s.check("the transaction continues", open.produce(t, 0, 1, 1).to(2));
        open.checkEnd("commit", true);
        s.check("the marker reached the new leader", readCommitted(fetch(t, 0, 0)).to(2));
    }
}
