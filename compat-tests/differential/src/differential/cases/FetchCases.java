package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.fetchWith;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.readCommitted;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;

import differential.fixtures.Batch;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Connection;
import differential.wire.Topic;
import java.util.List;

/** Fetch without a session. */
final class FetchCases {
    static final List<Case> ALL = List.of(
            Case.of("fetch/offsets", FETCH, FetchCases::offsets),
            Case.of("fetch/unknown", FETCH, FetchCases::unknown),
            Case.of("fetch/byte-limits", FETCH, FetchCases::byteLimits),
            Case.of("fetch/waiting", FETCH, FetchCases::waiting),
            Case.of("fetch/zstd", FETCH, FetchCases::zstd),
            Case.of("fetch/leader-epoch", FETCH, FetchCases::leaderEpoch).since(9),
            Case.of("fetch/recreated-topic", FETCH, FetchCases::recreatedTopic).since(12).until(13));

    /** Longer than a connection's patience, so a fetch that waits when it should not fails the case. */
    private static final int FOREVER_MS = 2 * Connection.PATIENCE_MS;

    private FetchCases() {}

    private static void offsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("empty log", fetch(t, 0, 0));
        append(s, t, 0, Batch.of(3), Batch.of(2).codec("gzip"), Batch.of(1));
        for (long offset : new long[] {0, 1, 3, 4, 6, 7, -1}) {
            s.check("offset " + offset, fetch(t, 0, offset));
        }
        s.check("read committed", readCommitted(fetch(t, 0, 5)));
        s.check("read committed at the end", readCommitted(fetch(t, 0, 6)));
        s.check("read committed past the end", readCommitted(fetch(t, 0, 7)));
        s.check("with a rack", fetch(t, 0, 5).with("rackId: 'r1'"));
        s.setUp(deleteRecords(t, 0, 4));
        s.check("below the log start", fetch(t, 0, 3));
        s.check("log start inside a batch", fetch(t, 0, 4));
    }

    private static void unknown(Session s) {
        Topic t = Topics.create(s, "t", 2);
        append(s, t, 1, Batch.of(1));
        s.check("topic", fetch(Topics.missing(s), 0, 0));
        s.check("partition", fetch(t, 2, 0));
        s.check("negative partition", fetch(t, -1, 0));
        s.check("between good partitions", fetch(t, List.of(from(1, 0), from(5, 0), from(0, 0))));
        s.check("before a good topic", fetch(t, 0, 0).with("topics: [{topic: ?, partitions: [?]}, {topic: ?, partitions: [?]}]",
                Topics.missing(s), from(0, 0), t, from(1, 0)));
        s.check("a partition twice", fetch(t, List.of(from(1, 0), from(0, 0), from(1, 1))));
        s.check("no partitions", fetch(t, List.of()));
    }

    private static void byteLimits(Session s) {
        Topic t = Topics.create(s, "t", 3);
        Batch batch = Batch.withValueOf(100);
        int size = batch.bytes().length;
        append(s, t, 1, batch, batch, batch);
        append(s, t, 2, batch, batch);
        for (int limit : new int[] {0, 1, size, 2 * size - 1, 2 * size}) {
            s.check("partition limit " + limit, fetch(t, List.of(from(0, 0, limit), from(2, 0, limit), from(1, 0, limit))));
        }
        for (int limit : new int[] {0, 1, size, 2 * size, 3 * size, 3 * size + 10}) {
            s.check("total limit " + limit, fetch(t, List.of(from(0, 0), from(2, 0), from(1, 0))).with("maxBytes: ?", limit));
        }
    }

    private static void waiting(Session s) {
        Topic t = Topics.create(s, "t", 2);
        int size = Batch.of(1).bytes().length;
        s.check("times out empty", fetch(t, 0, 0).with("maxWaitMs: 50"));
        s.check("negative wait", fetch(t, 0, 0).with("maxWaitMs: -1"));
        s.check("no minimum", fetch(t, 0, 0).with("maxWaitMs: ?, minBytes: 0", FOREVER_MS));
        s.check("no topics", fetch(t, 0, 0).with("maxWaitMs: ?, topics: []", FOREVER_MS));
        s.check("an error ends the wait", fetch(t, List.of(from(0, 0), from(1, 9))).with("maxWaitMs: ?", FOREVER_MS));

        Session.Pending both = s.start(
                fetch(t, List.of(from(0, 0), from(1, 0))).with("maxWaitMs: ?, minBytes: ?", FOREVER_MS, 2 * size));
        append(s, t, 0, Batch.of(1));
        append(s, t, 1, Batch.of(1));
        both.check("woken when two partitions reach the minimum");
        s.check("times out below the minimum", fetch(t, 0, 0).with("maxWaitMs: 50, minBytes: 100000"));
        s.check("minimum above the total limit",
                fetch(t, 0, 0).with("maxWaitMs: ?, minBytes: 100000, maxBytes: ?", FOREVER_MS, size));
    }

    private static void zstd(Session s) {
        Topic byProducer = Topics.create(s, "by-producer", 1);
        append(s, byProducer, 0, Batch.of(1).codec("zstd"));
        s.check("the producer's choice", fetch(byProducer, 0, 0));
        Topic byTopic = Topics.create(s, "by-topic", 1, "compression.type=zstd");
        append(s, byTopic, 0, Batch.of(1));
        s.check("the topic's choice", fetch(byTopic, 0, 0));
    }

    private static void leaderEpoch(Session s) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(2));
        for (int epoch : new int[] {0, 1, -2}) {
            s.check("current epoch " + epoch, fetchWith(t, 0, "currentLeaderEpoch", epoch));
        }
        if (s.version() >= 12) {
            s.check("last fetched epoch agrees", fetchWith(t, 2, "lastFetchedEpoch", 0));
            s.check("past the end of that epoch", fetchWith(t, 5, "lastFetchedEpoch", 0).with("maxWaitMs: ?", FOREVER_MS));
            s.check("last fetched epoch unknown", fetchWith(t, 1, "lastFetchedEpoch", 3));
        }
    }

    private static void recreatedTopic(Session s) {
        Topic old = Topics.create(s, "t", 1);
        append(s, old, 0, Batch.of(2));
        Topics.delete(s, old);
        s.check("deleted", fetch(old, 0, 0));
        Topic recreated = Topics.create(s, "t", 1);
        s.check("the old id", fetch(old, 0, 0));
        s.check("the new id", fetch(recreated, 0, 0));
    }
}
