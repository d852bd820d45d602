package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;

import differential.fixtures.Batch;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Incremental fetch sessions (KIP-227). */
final class FetchSessionCases {
    static final List<Case> ALL = List.of(
            Case.of("fetch-session/increments", FETCH, FetchSessionCases::increments).since(7),
            Case.of("fetch-session/epochs", FETCH, FetchSessionCases::epochs).since(7),
            Case.of("fetch-session/fairness", FETCH, FetchSessionCases::fairness).since(7),
            Case.of("fetch-session/names-and-ids", FETCH, FetchSessionCases::namesAndIds).since(12).until(13));

    private FetchSessionCases() {}

    private static int open(Session s, Request full) {
        return s.check("open", full.with("sessionEpoch: 0")).path("sessionId").asInt();
    }

    private static Request next(int session, int epoch, Request changes) {
        return changes.with("sessionId: ?, sessionEpoch: ?", session, epoch);
    }

    private static Request unchanged(Topic topic) {
        return fetch(topic, List.of()).with("topics: []");
    }

    private static void increments(Session s) {
        Topic t = Topics.create(s, "t", 3);
        append(s, t, 0, Batch.of(2));
        int id = open(s, fetch(t, List.of(from(0, 0), from(1, 0))));
        s.check("same offsets, same data", next(id, 1, unchanged(t)));
        s.check("caught up", next(id, 2, fetch(t, 0, 2)));
        append(s, t, 1, Batch.of(1));
        s.check("new data", next(id, 3, unchanged(t)));
        s.check("an empty partition added", next(id, 4, fetch(t, List.of(from(1, 1), from(2, 0)))));
        s.setUp(deleteRecords(t, 0, 1));
        s.check("log start moved", next(id, 5, unchanged(t)));
        append(s, t, 1, Batch.of(1));
        s.check("forgotten", next(id, 6, unchanged(t)).with("forgottenTopicsData: [{topic: ?, partitions: [1]}]", t));
        s.check("out of range", next(id, 7, fetch(t, 2, 9)));
        s.check("the error repeats", next(id, 8, unchanged(t)));
        s.check("the error clears", next(id, 9, fetch(t, 2, 0)));
        s.check("an unknown topic added", next(id, 10, fetch(Topics.missing(s), 0, 0)));
        s.check("all forgotten", next(id, 11, unchanged(t)).with(
                "forgottenTopicsData: [{topic: ?, partitions: [0, 2]}, {topic: ?, partitions: [0]}]", t, Topics.missing(s)));
        s.check("after all were forgotten", next(id, 12, unchanged(t)));
    }

    private static void epochs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        int id = open(s, fetch(t, 0, 0));
        s.check("epoch skipped", next(id, 2, unchanged(t)));
        s.check("right epoch", next(id, 1, unchanged(t)));
        s.check("epoch repeated", next(id, 1, unchanged(t)));
        s.check("unknown session", next(id ^ 0x5555, 1, fetch(t, 0, 0)));
        s.check("an epoch without a session", next(0, 1, fetch(t, 0, 0)));
        int second = s.check("replaced", next(id, 0, fetch(t, 0, 0))).path("sessionId").asInt();
        s.check("the replaced session", next(id, 2, unchanged(t)));
        s.check("closed", next(second, -1, fetch(t, 0, 0)));
        s.check("the closed session", next(second, 1, unchanged(t)));
        s.check("opened with no partitions", next(0, 0, unchanged(t)));
    }

    private static void fairness(Session s) {
        Topic t = Topics.create(s, "t", 3);
        int id = open(s, fetch(t, List.of(from(0, 0), from(1, 0), from(2, 0))));
        for (int partition = 0; partition < 3; partition++) {
            append(s, t, partition, Batch.of(1));
        }
        for (int epoch = 1; epoch <= 5; epoch++) {
            s.check("turn " + epoch, next(id, epoch, unchanged(t)).with("maxBytes: 1"));
        }
    }

    private static void namesAndIds(Session s) {
        Topic t = Topics.create(s, "t", 1);
        int id = open(s, fetch(t, 0, 0));
        s.check("the other way to name topics", next(id, 1, fetch(t, 0, 0)).at(s.version() == 12 ? 13 : 12));
        Topics.delete(s, t);
        s.check("topic deleted", next(id, 1, unchanged(t)));
        Topics.create(s, "t", 1);
        s.check("topic recreated", next(id, 2, unchanged(t)));
    }
}
