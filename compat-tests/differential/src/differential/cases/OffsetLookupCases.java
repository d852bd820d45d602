package differential.cases;

import static differential.fixtures.Records.EARLIEST;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.MAX_TIMESTAMP;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.endOfEpoch;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.script.Masks.T0;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_RECORDS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FOR_LEADER_EPOCH;

import differential.fixtures.Batch;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.Uuid;

/** ListOffsets, OffsetForLeaderEpoch and DeleteRecords. */
final class OffsetLookupCases {
    static final List<Case> ALL = List.of(
            Case.of("list-offsets/by-time", LIST_OFFSETS, OffsetLookupCases::byTime),
            Case.of("list-offsets/special-times", LIST_OFFSETS, OffsetLookupCases::specialTimes),
            Case.of("list-offsets/errors", LIST_OFFSETS, OffsetLookupCases::errors),
            Case.of("list-offsets/across-segments", LIST_OFFSETS, OffsetLookupCases::acrossSegments).since(10),
            Case.of("leader-epoch/end-offsets", OFFSET_FOR_LEADER_EPOCH, OffsetLookupCases::epochEnds),
            Case.of("delete-records/bounds", DELETE_RECORDS, OffsetLookupCases::deleteBounds),
            Case.of("delete-records/errors", DELETE_RECORDS, OffsetLookupCases::deleteErrors));

    private OffsetLookupCases() {}

    private static void byTime(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("empty log", listOffsets(t, 0, T0));
        append(s, t, 0, Batch.at(10, 30, 20), Batch.at(15, 50, 40).codec("gzip"), Batch.at(25), Batch.at(60, 60));
        s.check("time 0", listOffsets(t, 0, 0));
        for (long time : new long[] {10, 11, 20, 31, 50, 51, 60, 61}) {
            s.check("T0+" + time, listOffsets(t, 0, T0 + time));
        }
        s.check("read committed", readCommitted(listOffsets(t, 0, T0 + 31)));
        s.setUp(deleteRecords(t, 0, 2));
        s.check("log start inside the batch", listOffsets(t, 0, T0));
        s.check("the first match was deleted", listOffsets(t, 0, T0 + 30));
    }

    private static void specialTimes(Session s) {
        Topic t = Topics.create(s, "t", 1);
        checkSpecialTimes(s, "empty", t);
        append(s, t, 0, Batch.at(10, 20), Batch.at(30, 90, 90, 40).codec("lz4"), Batch.at(90, 50));
        checkSpecialTimes(s, "filled", t);
        s.check("latest, read committed", readCommitted(listOffsets(t, 0, LATEST)));
        s.setUp(deleteRecords(t, 0, 1));
        checkSpecialTimes(s, "trimmed", t);
        s.setUp(deleteRecords(t, 0, -1));
        s.check("emptied: latest", listOffsets(t, 0, LATEST));
        s.check("emptied: earliest", listOffsets(t, 0, EARLIEST));
        s.check("emptied: by time", listOffsets(t, 0, T0));
    }

    private static void checkSpecialTimes(Session s, String state, Topic topic) {
        for (long time = -1; time >= -7; time--) {
            s.check(state + ": time " + time, listOffsets(topic, 0, time));
        }
    }

    private static void errors(Session s) {
        Topic t = Topics.create(s, "t", 2);
        s.check("unknown topic", listOffsets(Topics.missing(s), 0, LATEST));
        s.check("unknown partition", listOffsets(t, 2, LATEST));
        Map<String, Object> first = Fields.of("partitionIndex: 0, timestamp: -1");
        s.check("a partition twice", listOffsets(t, List.of(first, Fields.of("partitionIndex: 1, timestamp: -2"), first)));
        s.check("no partitions", listOffsets(t, List.of()));
        for (int epoch : new int[] {0, 1, -2}) {
            s.check("current epoch " + epoch,
                    listOffsets(t, List.of(Fields.of("partitionIndex: 0, timestamp: -1, currentLeaderEpoch: ?", epoch))));
        }
    }

    private static void acrossSegments(Session s) {
        Topic t = Topics.create(s, "t", 1, "segment.bytes=1048576");
        for (long time : new long[] {10, 40, 20, 30, 70, 50, 60}) {
            append(s, t, 0, new Batch().add(T0 + time, "k", "x".repeat(400_000)));
        }
        for (long time = 5; time <= 75; time += 10) {
            s.check("T0+" + time, listOffsets(t, 0, T0 + time));
        }
        s.check("largest timestamp", listOffsets(t, 0, MAX_TIMESTAMP));
        for (long offset = 0; offset < 7; offset++) {
            s.check("one batch from offset " + offset, fetch(t, List.of(from(0, offset, 1))));
        }
    }

    private static void epochEnds(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("empty log", endOfEpoch(t, 0, 0, -1));
        append(s, t, 0, Batch.of(3));
        for (int epoch : new int[] {0, 1, -1}) {
            s.check("epoch " + epoch, endOfEpoch(t, 0, epoch, -1));
        }
        for (int current : new int[] {0, 1, -2}) {
            s.check("current epoch " + current, endOfEpoch(t, 0, 0, current));
        }
        s.check("unknown topic", endOfEpoch(Topics.missing(s), 0, 0, -1));
        s.check("unknown partition", endOfEpoch(t, 1, 0, -1));
        s.setUp(deleteRecords(t, 0, -1));
        s.check("emptied log", endOfEpoch(t, 0, 0, -1));
    }

    private static void deleteBounds(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("empty log", deleteRecords(t, 0, 0));
        append(s, t, 0, Batch.of(3), Batch.of(3));
        s.check("inside a batch", deleteRecords(t, 0, 2));
        s.check("backwards", deleteRecords(t, 0, 1));
        s.check("past the end", deleteRecords(t, 0, 7));
        s.check("negative", deleteRecords(t, 0, -2));
        s.check("what is left", fetch(t, 0, 2));
        s.check("up to the high watermark", deleteRecords(t, 0, -1));
        s.check("offsets continue", produce(t, 0, Batch.of(1)));
        s.check("read back", fetch(t, 0, 6));
    }

    private static void deleteErrors(Session s) {
        s.check("unknown topic", deleteRecords(Topics.missing(s), 0, 0));
        for (String policy : List.of("compact", "compact,delete", "")) {
            Topic t = Topics.create(s, "t" + policy.length(), 1, "cleanup.policy=" + policy);
            append(s, t, 0, Batch.of(2));
            s.check("policy '" + policy + "', and an unknown partition", deleteRecords(t, 0, 1).with(
                    "topics: [{name: ?, partitions: [{partitionIndex: 0, offset: 1}, {partitionIndex: 1, offset: 0}]}]", t));
        }
        Groups.group(s, "g");
        s.check("internal topic", deleteRecords(new Topic("__consumer_offsets", Uuid.ZERO_UUID), 0, 0).to(Groups.coordinator(s)));
    }
}
