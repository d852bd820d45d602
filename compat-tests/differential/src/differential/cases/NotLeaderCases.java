package differential.cases;

import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.endOfEpoch;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.wire.Answers.succeeded;
import static differential.wire.Cluster.PARTITION_LEADER;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_RECORDS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_PRODUCERS;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FOR_LEADER_EPOCH;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;
import static org.apache.kafka.common.protocol.ApiKeys.WRITE_TXN_MARKERS;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.BiFunction;
import org.apache.kafka.common.protocol.ApiKeys;

/** Requests for a partition that are sent to a follower, or to a node that has no replica of it. */
final class NotLeaderCases {
    static final List<Case> ALL = List.of(
            misdirected("produce", PRODUCE, (s, t) -> produce(t, 0, Batch.of(1))),
            misdirected("fetch", FETCH, (s, t) -> fetch(t, 0, 0)),
            misdirected("list-offsets", LIST_OFFSETS, (s, t) -> listOffsets(t, 0, LATEST)),
            misdirected("leader-epoch", OFFSET_FOR_LEADER_EPOCH, (s, t) -> endOfEpoch(t, 0, 0, -1)),
            misdirected("delete-records", DELETE_RECORDS, (s, t) -> deleteRecords(t, 0, 1)),
            misdirected("describe-producers", DESCRIBE_PRODUCERS, (s, t) -> describeProducers(t, 0)),
            misdirected("write-txn-markers", WRITE_TXN_MARKERS,
                    (s, t) -> TransactionalLogCases.abort(Producer.idempotentId(s), 0, 0, t, 0)),
            Case.of("not-leader/some-partitions", PRODUCE, NotLeaderCases::somePartitions));

    private static final int FOLLOWER = 2;
    private static final int NO_REPLICA = 3;

    private NotLeaderCases() {}

    private static Case misdirected(String name, ApiKeys api, BiFunction<Session, Topic, Request> requestFor) {
        return Case.of("not-leader/" + name, api, s -> {
            Topic t = Topics.createOn(s, "t", List.of(PARTITION_LEADER, FOLLOWER));
            append(s, t, 0, Batch.of(2));
            Request request = requestFor.apply(s, t);
            s.checkOnce(NotLeaderCases::hasNoStaleHighWatermark, "to a follower", request.to(FOLLOWER));
            s.check("to a node without a replica", request.to(NO_REPLICA));
            s.check("the log is unchanged", fetch(t, 0, 0).at(s.versions().newest(FETCH)));
        });
    }

    /** A follower learns the high watermark one fetch after the leader has raised it. */
    private static boolean hasNoStaleHighWatermark(JsonNode answer) {
        return !succeeded(answer) || answer.findValues("highWatermark").stream().allMatch(offset -> offset.asLong() > 0);
    }

    private static void somePartitions(Session s) {
        Topic led = Topics.create(s, "led", 1);
        Topic followed = Topics.createOn(s, "followed", List.of(2, 1));
        Topic elsewhere = Topics.createOn(s, "elsewhere", List.of(3));
        Batch batch = Batch.of(1);
        s.check("three leaders", produce(led, 0, batch).and(produce(followed, 0, batch)).and(produce(elsewhere, 0, batch)));
        s.start(produce(followed, 0, batch).with("acks: 0")).check("acks 0 to a follower");
    }
}
