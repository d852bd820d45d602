package differential.cases;

import static differential.fixtures.Records.LATEST_TIERED;
import static differential.fixtures.Records.MAX_TIMESTAMP;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.readCommitted;
import static differential.fixtures.Tiers.NOTHING_IS_LOCAL;
import static differential.fixtures.Tiers.ONLY_ACTIVE_IS_LOCAL;
import static differential.fixtures.Tiers.SEGMENT_BYTES;
import static differential.fixtures.Tiers.SEGMENT_MS;
import static differential.fixtures.Tiers.appendSegments;
import static differential.fixtures.Tiers.awaitLocalStart;
import static differential.fixtures.Tiers.awaitRoundOfUploads;
import static differential.fixtures.Tiers.awaitUploadedThrough;
import static differential.fixtures.Tiers.checkBounds;
import static differential.fixtures.Tiers.checkTime;
import static differential.script.Masks.T0;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;

import differential.fixtures.Consumption;
import differential.fixtures.Producer;
import differential.fixtures.Records;
import differential.fixtures.Tiers;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** ListOffsets over both tiers, and when a segment passes from one tier to the other. */
final class TieredOffsetCases {
    static final List<Case> ALL = List.of(
            Case.of("tiered-offsets/stages", LIST_OFFSETS, TieredOffsetCases::stages).since(7),
            Case.of("tiered-offsets/by-time", LIST_OFFSETS, TieredOffsetCases::byTime),
            Case.of("tiered-offsets/max-timestamp", LIST_OFFSETS, TieredOffsetCases::maxTimestamp).since(11),
            Case.of("tiered-offsets/enabled-later", LIST_OFFSETS, TieredOffsetCases::enabledLater).since(11),
            Case.of("tiered-offsets/open-transaction", LIST_OFFSETS, TieredOffsetCases::openTransaction).since(11),
            Case.of("tiered-offsets/copy-lag", LIST_OFFSETS, TieredOffsetCases::copyLag).since(11));

    private TieredOffsetCases() {}

    private static void stages(Session s) {
        Topic t = Tiers.create(s, "t");
        checkBounds(s, "empty", t);
        appendSegments(s, t, 0, 0);
        checkBounds(s, "nothing uploaded", t);
        appendSegments(s, t, 1, 2);
        awaitUploadedThrough(s, t, 7);
        checkBounds(s, "in both tiers", t);
        Tiers.set(s, t, ONLY_ACTIVE_IS_LOCAL);
        awaitLocalStart(s, t, 8);
        checkBounds(s, "partly tiered", t);
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 12);
        checkBounds(s, "all tiered", t);
    }

    private static void byTime(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        checkTimes(s, "partly tiered", t);
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 16);
        checkTimes(s, "all tiered", t);
    }

    private static void checkTimes(Session s, String state, Topic t) {
        checkTime(s, state + ": time 0", listOffsets(t, 0, 0));
        for (int segment = 0; segment <= 3; segment++) {
            for (long ms : List.of(0, 10, 15, 31)) {
                checkTime(s, state + ": " + ms + " ms into segment " + segment, listOffsets(t, 0, T0 + segment * SEGMENT_MS + ms));
            }
        }
    }

    private static void maxTimestamp(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        s.check("it is local", listOffsets(t, 0, MAX_TIMESTAMP));
        appendSegments(s, t, 0, 0);
        awaitLocalStart(s, t, 16);
        s.check("it is tiered", listOffsets(t, 0, MAX_TIMESTAMP));
        checkTime(s, "a time that both tiers have", listOffsets(t, 0, T0 + 10));
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 20);
        s.check("all is tiered", listOffsets(t, 0, MAX_TIMESTAMP));
    }

    private static void enabledLater(Session s) {
        Topic t = Topics.create(s, "t", 1, Tiers.SMALL_SEGMENTS, ONLY_ACTIVE_IS_LOCAL);
        appendSegments(s, t, 0, 3);
        s.setUp(deleteRecords(t, 0, 5));
        awaitRoundOfUploads(s);
        checkBounds(s, "untiered", t);
        Tiers.set(s, t, "remote.storage.enable=true");
        awaitLocalStart(s, t, 12);
        checkBounds(s, "tiered", t);
        Consumption.check(s, "from the start", t, 5);
    }

    private static void openTransaction(Session s) {
        Topic t = Tiers.create(s, "t", ONLY_ACTIVE_IS_LOCAL);
        Producer p = new Producer(s, "p");
        appendSegments(s, t, 0, 1);
        p.write(t, 0, 0, 2);
        appendSegments(s, t, 2, 3);
        awaitLocalStart(s, t, 4);
        awaitRoundOfUploads(s);
        checkBounds(s, "open", t);
        checkTime(s, "open: a later time, read committed", readCommitted(listOffsets(t, 0, T0 + 2 * SEGMENT_MS)));
        Consumption.check(s, "open: read committed", t, 0, Records::readCommitted);
        p.finish(true);
        awaitLocalStart(s, t, 14);
        checkBounds(s, "committed", t);
    }

    private static void copyLag(Session s) {
        long sinceMidSegment1 = System.currentTimeMillis() - (T0 + SEGMENT_MS + SEGMENT_MS / 2);
        String twoSegments = "remote.copy.lag.bytes=" + 3 * SEGMENT_BYTES / 2;
        checkLag(s, "by time", 7, "remote.copy.lag.ms=" + sinceMidSegment1);
        checkLag(s, "by size", 7, "remote.copy.lag.ms=-1", twoSegments);
        checkLag(s, "by size, with no lag in time", 11, twoSegments);
        checkLag(s, "by time, with no lag in size", 11, "remote.copy.lag.ms=" + sinceMidSegment1, "remote.copy.lag.bytes=0");
        checkLag(s, "as long as the local retention", 7, "remote.copy.lag.ms=-1", "local.retention.ms=" + sinceMidSegment1);
        checkLag(s, "for ever", -1, "remote.copy.lag.ms=-1", "retention.ms=-1");
    }

    private static void checkLag(Session s, String label, long dueThrough, String... configs) {
        Topic t = Tiers.create(s, s.freshName("t"), configs);
        appendSegments(s, t, 0, 3);
        awaitUploadedThrough(s, t, dueThrough);
        awaitRoundOfUploads(s);
        s.check(label, listOffsets(t, 0, LATEST_TIERED));
    }
}
