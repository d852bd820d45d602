package differential.cases;

import static differential.fixtures.Partitions.PREFERRED;
import static differential.fixtures.Partitions.awaitLeaderAndIsr;
import static differential.fixtures.Partitions.elect;
import static differential.fixtures.Partitions.move;
import static differential.fixtures.Partitions.moves;
import static differential.fixtures.Partitions.partitions;
import static differential.fixtures.Partitions.reassign;
import static differential.fixtures.Records.LATEST_TIERED;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.endOfEpoch;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.fetchWith;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.fixtures.Tiers.ONLY_ACTIVE_IS_LOCAL;
import static differential.fixtures.Tiers.SEGMENT_MS;
import static differential.fixtures.Tiers.SEGMENT_RECORDS;
import static differential.fixtures.Tiers.appendSegment;
import static differential.fixtures.Tiers.appendSegments;
import static differential.fixtures.Tiers.awaitLocalStart;
import static differential.fixtures.Tiers.checkBounds;
import static differential.fixtures.Tiers.checkTime;
import static differential.script.Masks.T0;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FOR_LEADER_EPOCH;

import differential.fixtures.Batch;
import differential.fixtures.Consumption;
import differential.fixtures.Producer;
import differential.fixtures.Tiers;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Tiered partitions on three nodes: leader epochs that only the store has, new replicas, and followers. */
final class TieredReplicaCases {
    static final List<Case> ALL = List.of(
            Case.of("tiered-replicas/leader-epochs", OFFSET_FOR_LEADER_EPOCH, TieredReplicaCases::leaderEpochs).since(4),
            Case.of("tiered-replicas/new-replica", LIST_OFFSETS, TieredReplicaCases::newReplica).since(11),
            Case.of("tiered-replicas/follower-read", FETCH, TieredReplicaCases::followerRead).since(17),
            Case.of("tiered-replicas/replica-fetch", FETCH, TieredReplicaCases::replicaFetch).since(17));

    private TieredReplicaCases() {}

    /** Node 1 writes segments 0 and 1, node 2 writes segment 2, and node 3 writes segment 3. */
    private static void leaderEpochs(Session s) {
        Topic t = Tiers.create(s, "t", ONLY_ACTIVE_IS_LOCAL);
        appendSegments(s, t, 0, 1);
        awaitLocalStart(s, t, 4);
        for (int leader = 2; leader <= 3; leader++) {
            s.setUp(reassign(moves(t, move(0, s.cluster().replicasLedBy(leader)))));
            Topics.settle(s);
            s.setUp(elect(PREFERRED, partitions(t, 0)));
            awaitLeaderAndIsr(s, t, leader, 1, 2, 3);
            appendSegment(s, t, leader, leader);
            awaitLocalStart(s, t, (long) leader * SEGMENT_RECORDS, leader);
        }
        checkBounds(s, "node 3 leads", t, 3);
        for (int epoch = 0; epoch <= 3; epoch++) {
            s.check("the end of epoch " + epoch, endOfEpoch(t, 0, epoch, -1).to(3));
            checkTime(s, "the time of segment " + epoch, listOffsets(t, 0, T0 + epoch * SEGMENT_MS).to(3));
        }
        s.check("a diverging tiered epoch", fetchWith(t, 9, "lastFetchedEpoch", 0).to(3));
        Consumption.check(s, "batches of three epochs", t, 0, fetch -> fetch.to(3));
    }

    /** Node 3 never copies the tiered records, and must still know their epoch, producers and aborted transaction. */
    private static void newReplica(Session s) {
        Topic t = Topics.createOn(s, "t", List.of(1, 2), Tiers.tiered(ONLY_ACTIVE_IS_LOCAL));
        Batch idempotent = Batch.of(2).producer(Producer.idempotentId(s), 0, 0);
        Producer aborting = new Producer(s, "p");
        appendSegments(s, t, 0, 0);
        append(s, t, 0, idempotent);
        aborting.write(t, 0, 0, 1);
        appendSegments(s, t, 1, 1);
        aborting.finish(false);
        appendSegments(s, t, 2, 2);
        awaitLocalStart(s, t, 12);
        s.setUp(reassign(moves(t, move(0, 3, 2))));
        awaitLeaderAndIsr(s, t, 3, 3, 2);
        Tiers.awaitAtLeast(s, "node 3 to learn of the uploads", listOffsets(t, 0, LATEST_TIERED).to(3), 11);
        checkBounds(s, "node 3 leads", t, 3);
        s.check("the end of the tiered epoch", endOfEpoch(t, 0, 0, -1).to(3));
        checkTime(s, "a tiered time", listOffsets(t, 0, T0 + SEGMENT_MS).to(3));
        Consumption.check(s, "read committed", t, 0, fetch -> readCommitted(fetch).to(3));
        s.check("a retry of a tiered batch", produce(t, 0, idempotent).to(3));
    }

    private static void followerRead(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        awaitLocalStart(s, t, 12, 2);
        s.await("node 2 to learn the high watermark", inRack2(fetch(t, 0, 15)),
                answer -> answer.at("/responses/0/partitions/0/highWatermark").asLong() == 16);
        Consumption.check(s, "both tiers", t, 0, TieredReplicaCases::inRack2);
    }

    private static Request inRack2(Request fetch) {
        return fetch.with("rackId: 'rack-2'").to(2);
    }

    private static void replicaFetch(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        s.check("a tiered offset", fetch(t, 0, 0).with("replicaId: 2, replicaState: {replicaId: 2}"));
    }
}
