package differential.cases;

import static differential.fixtures.Records.EARLIEST;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.fetchWith;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.readCommitted;
import static differential.wire.Cluster.PARTITION_LEADER;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;

import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Fetching from followers (KIP-392). Node N is in the rack {@code rack-N}, and has the rack-aware selector. */
final class FollowerReadCases {
    static final List<Case> ALL = List.of(
            Case.of("follower-reads/preferred-replica", FETCH, FollowerReadCases::preferredReplica).since(10),
            Case.of("follower-reads/offsets-and-epochs", FETCH, FollowerReadCases::offsetsAndEpochs).since(11),
            Case.of("follower-reads/sessions", FETCH, FollowerReadCases::sessions).since(11),
            Case.of("follower-reads/transactions", FETCH, FollowerReadCases::transactions).since(17),
            Case.of("follower-reads/debugging-replica", LIST_OFFSETS, FollowerReadCases::debuggingReplica));

    private static final int FOLLOWER = 2;
    private static final int NO_REPLICA = 3;

    private FollowerReadCases() {}

    /** A partition with three records, which the follower knows to be committed. */
    private static Topic replicated(Session s) {
        Topic t = Topics.createOn(s, "t", List.of(PARTITION_LEADER, FOLLOWER));
        append(s, t, 0, Batch.of(2), Batch.of(1));
        awaitHighWatermark(s, t, 3);
        return t;
    }

    private static void awaitHighWatermark(Session s, Topic t, long offset) {
        s.await("the follower's high watermark", fetch(t, 0, 0).to(FOLLOWER),
                answer -> answer.at("/responses/0/partitions/0/highWatermark").asLong() == offset);
    }

    private static Request inRackOf(int node, Request fetch) {
        return fetch.with("rackId: ?", "rack-" + node);
    }

    private static void preferredReplica(Session s) {
        Topic t = replicated(s);
        s.check("the follower's rack", inRackOf(FOLLOWER, fetch(t, 0, 0)));
        s.check("read_committed", inRackOf(FOLLOWER, readCommitted(fetch(t, 0, 0))));
        s.check("the leader's rack", inRackOf(PARTITION_LEADER, fetch(t, 0, 0)));
        s.check("a rack without a replica", inRackOf(NO_REPLICA, fetch(t, 0, 0)));
        s.check("no rack", fetch(t, 0, 0));
        s.check("at the end", inRackOf(FOLLOWER, fetch(t, 0, 3)));
        s.check("out of range", inRackOf(FOLLOWER, fetch(t, 0, 4)));
        s.check("a future epoch", inRackOf(FOLLOWER, fetchWith(t, 0, "currentLeaderEpoch", 1)));
        s.check("to the follower", inRackOf(FOLLOWER, fetch(t, 0, 0)).to(FOLLOWER));
        s.check("to the follower from another rack", inRackOf(PARTITION_LEADER, fetch(t, 0, 0)).to(FOLLOWER));
        s.check("to a node without a replica", inRackOf(NO_REPLICA, fetch(t, 0, 0)).to(NO_REPLICA));
    }

    private static void offsetsAndEpochs(Session s) {
        Topic t = replicated(s);
        for (long offset : List.of(-1L, 1L, 3L, 4L)) {
            s.check("offset " + offset, inRackOf(FOLLOWER, fetch(t, 0, offset)).to(FOLLOWER));
        }
        s.check("out of range without a rack", fetch(t, 0, 4).to(FOLLOWER));
        for (int epoch = 0; epoch <= 1; epoch++) {
            s.check("current epoch " + epoch, fetchWith(t, 0, "currentLeaderEpoch", epoch).to(FOLLOWER));
            s.check("last fetched epoch " + epoch,
                    inRackOf(FOLLOWER, fetchWith(t, 2, "lastFetchedEpoch", epoch)).to(FOLLOWER));
        }
        s.check("a diverging epoch", inRackOf(FOLLOWER, fetchWith(t, 4, "lastFetchedEpoch", 0)).to(FOLLOWER));
        Session.Pending waiting = s.start(fetch(t, 0, 3).with("maxWaitMs: 60000").to(FOLLOWER));
        append(s, t, 0, Batch.of(1));
        waiting.check("woken by the high watermark");
    }

    private static void sessions(Session s) {
        Topic t = replicated(s);
        Request full = inRackOf(FOLLOWER, fetch(t, 0, 3)).with("sessionEpoch: 0, maxWaitMs: 60000");
        int onLeader = s.check("the preference does not wait", full).path("sessionId").asInt();
        s.check("the preference repeats", full.with("sessionId: ?, sessionEpoch: 1, topics: []", onLeader));

        Request open = full.with("maxWaitMs: 0").to(FOLLOWER);
        int onFollower = s.check("open on the follower", open).path("sessionId").asInt();
        s.check("nothing new", open.with("sessionId: ?, sessionEpoch: 1, topics: []", onFollower));
        append(s, t, 0, Batch.of(1));
        awaitHighWatermark(s, t, 4);
        s.check("new data", open.with("sessionId: ?, sessionEpoch: 2, topics: []", onFollower));
    }

    private static void transactions(Session s) {
        Topic t = replicated(s);
        Request read = readCommitted(fetch(t, 0, 0)).to(FOLLOWER);
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 2);
        awaitHighWatermark(s, t, 5);
        s.check("an open transaction", read);
        p.finish(false);
        awaitHighWatermark(s, t, 6);
        s.check("an aborted transaction", read);
        p.write(t, 0, 2, 1);
        p.finish(true);
        awaitHighWatermark(s, t, 8);
        s.check("a committed transaction", read);
    }

    private static void debuggingReplica(Session s) {
        Topic t = replicated(s);
        for (int node : List.of(PARTITION_LEADER, FOLLOWER, NO_REPLICA)) {
            for (long timestamp : List.of(EARLIEST, LATEST, 0L)) {
                s.check("node " + node + " at " + timestamp, listOffsets(t, 0, timestamp).with("replicaId: -2").to(node));
            }
        }
    }
}
