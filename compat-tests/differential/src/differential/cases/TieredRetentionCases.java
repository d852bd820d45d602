package differential.cases;

import static differential.fixtures.Records.EARLIEST;
import static differential.fixtures.Records.EARLIEST_LOCAL;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Tiers.NOTHING_IS_LOCAL;
import static differential.fixtures.Tiers.ONLY_ACTIVE_IS_LOCAL;
import static differential.fixtures.Tiers.SEGMENT_BYTES;
import static differential.fixtures.Tiers.SEGMENT_MS;
import static differential.fixtures.Tiers.appendSegments;
import static differential.fixtures.Tiers.awaitLocalStart;
import static differential.fixtures.Tiers.awaitLogStart;
import static differential.fixtures.Tiers.awaitRoundOfUploads;
import static differential.fixtures.Tiers.checkBounds;
import static differential.fixtures.Tiers.checkTime;
import static differential.script.Masks.T0;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_RECORDS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;

import differential.fixtures.Consumption;
import differential.fixtures.LogDirs;
import differential.fixtures.Tiers;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** How tiered records go: by DeleteRecords, by retention, with their topic, and when tiering is paused or turned off. */
final class TieredRetentionCases {
    static final List<Case> ALL = List.of(
            Case.of("tiered-retention/delete-records", DELETE_RECORDS, TieredRetentionCases::deleteRecordsInTurn),
            Case.of("tiered-retention/by-size", LIST_OFFSETS, TieredRetentionCases::bySize).since(11),
            Case.of("tiered-retention/by-time", LIST_OFFSETS, TieredRetentionCases::byTime).since(11),
            Case.of("tiered-retention/local-size", DESCRIBE_LOG_DIRS, TieredRetentionCases::localSize),
            Case.of("tiered-retention/recreated-topic", LIST_OFFSETS, TieredRetentionCases::recreatedTopic).since(11),
            Case.of("tiered-disable/copy", LIST_OFFSETS, TieredRetentionCases::copyDisabled).since(11),
            Case.of("tiered-disable/retention", LIST_OFFSETS, TieredRetentionCases::retentionWithoutCopy).since(11),
            Case.of("tiered-disable/off", LIST_OFFSETS, TieredRetentionCases::turnedOff).since(11));

    private static final String[] STOP_COPYING = {"remote.log.copy.disable=true", "local.retention.bytes=-2"};

    private TieredRetentionCases() {}

    private static void deleteRecordsInTurn(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        s.check("beyond the end", deleteRecords(t, 0, 17));
        // The offsets lie inside a tiered batch, at a tiered segment, at the local start, in the local part, and at the end.
        for (long offset : List.of(2, 8, 12, 14, 16)) {
            String state = "below " + offset;
            s.check(state, deleteRecords(t, 0, offset));
            checkBounds(s, state, t);
            checkStart(s, state, t, offset);
        }
        appendSegments(s, t, 4, 5);
        awaitLocalStart(s, t, 20);
        checkBounds(s, "written again", t);
        checkStart(s, "written again", t, 16);
    }

    private static void bySize(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Tiers.set(s, t, "retention.bytes=" + 5 * SEGMENT_BYTES / 2);
        checkRetained(s, "room for two and a half segments", t, 4);
        appendSegments(s, t, 4, 4);
        awaitLocalStart(s, t, 16);
        checkRetained(s, "a further segment", t, 8);
        Tiers.set(s, t, "retention.bytes=1");
        checkRetained(s, "room for one byte", t, 16);
    }

    private static void byTime(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Tiers.set(s, t, "retention.ms=" + (System.currentTimeMillis() - (T0 + SEGMENT_MS + SEGMENT_MS / 2)));
        checkRetained(s, "two segments are too old", t, 8);
        Tiers.set(s, t, "retention.ms=1");
        checkRetained(s, "all are too old", t, 16);
    }

    private static void localSize(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Request describe = LogDirs.describe(t.name(), 0);
        s.checkOnce(answer -> answer.findValue("partitionSize").asLong() < 2 * SEGMENT_BYTES, "partly tiered", describe);
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        s.checkOnce(answer -> answer.findValue("partitionSize").asLong() < SEGMENT_BYTES, "all tiered", describe);
    }

    private static void recreatedTopic(Session s) {
        Topics.delete(s, Tiers.createPartlyTiered(s, "t"));
        Topic t = Tiers.create(s, "t", ONLY_ACTIVE_IS_LOCAL);
        checkBounds(s, "empty", t);
        appendSegments(s, t, 4, 5);
        awaitLocalStart(s, t, 4);
        checkBounds(s, "written", t);
        checkStart(s, "written", t, 0);
    }

    private static void copyDisabled(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Tiers.set(s, t, STOP_COPYING);
        appendSegments(s, t, 4, 5);
        awaitRoundOfUploads(s);
        checkBounds(s, "disabled", t);
        checkStart(s, "disabled", t, 0);
        Tiers.set(s, t, "remote.log.copy.disable=false", ONLY_ACTIVE_IS_LOCAL);
        awaitLocalStart(s, t, 20);
        checkBounds(s, "enabled again", t);
        checkStart(s, "enabled again", t, 0);
    }

    private static void retentionWithoutCopy(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Tiers.set(s, t, STOP_COPYING);
        appendSegments(s, t, 4, 5);
        Tiers.set(s, t, "retention.bytes=" + 9 * SEGMENT_BYTES / 2);
        checkRetained(s, "a tiered segment goes", t, 4);
        Tiers.set(s, t, "retention.bytes=" + 3 * SEGMENT_BYTES / 2);
        checkRetained(s, "a segment goes that was never uploaded", t, 16);
    }

    private static void turnedOff(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Tiers.set(s, t, "remote.storage.enable=false", "remote.log.delete.on.disable=true");
        awaitLogStart(s, t, 12);
        appendSegments(s, t, 4, 4);
        awaitRoundOfUploads(s);
        checkBounds(s, "off", t);
        checkStart(s, "off", t, 12);
        Tiers.set(s, t, "remote.storage.enable=true");
        awaitLocalStart(s, t, 16);
        checkBounds(s, "on again", t);
        checkStart(s, "on again", t, 12);
    }

    /** Waits until retention has reached this offset, and has had the chance to go too far. */
    private static void checkRetained(Session s, String state, Topic t, long start) {
        awaitLogStart(s, t, start);
        awaitRoundOfUploads(s);
        s.check(state + ": earliest", listOffsets(t, 0, EARLIEST));
        s.check(state + ": earliest local", listOffsets(t, 0, EARLIEST_LOCAL));
        checkStart(s, state, t, start);
    }

    private static void checkStart(Session s, String state, Topic t, long start) {
        checkTime(s, state + ": time 0", listOffsets(t, 0, 0));
        s.check(state + ": fetch below the start", fetch(t, 0, start - 1));
        Consumption.check(s, state + ": read from the start", t, start);
    }
}
