package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.Records.endOfEpoch;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.RELEASE;
import static differential.fixtures.ShareSession.range;
import static differential.fixtures.Tiers.NOTHING_IS_LOCAL;
import static differential.fixtures.Tiers.ONLY_ACTIVE_IS_LOCAL;
import static differential.fixtures.Tiers.awaitLocalStart;
import static differential.fixtures.Tiers.segmentOpener;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FOR_LEADER_EPOCH;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_FETCH;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Batch;
import differential.fixtures.Consumption;
import differential.fixtures.Producer;
import differential.fixtures.Records;
import differential.fixtures.ShareDeliveries;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareSession;
import differential.fixtures.Tiers;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** What consumers and share groups read from records that have left the disk. */
final class TieredReadCases {
    static final List<Case> ALL = List.of(
            Case.of("tiered-fetch/offsets", FETCH, TieredReadCases::offsets),
            Case.of("tiered-fetch/codecs", FETCH, TieredReadCases::codecs).since(17),
            Case.of("tiered-fetch/transactions", FETCH, TieredReadCases::transactions).since(17),
            Case.of("tiered-fetch/several-partitions", FETCH, TieredReadCases::severalPartitions).since(17),
            Case.of("tiered-fetch/leader-epoch", OFFSET_FOR_LEADER_EPOCH, TieredReadCases::leaderEpoch),
            Case.of("tiered-share/delivery", SHARE_FETCH, TieredReadCases::shareDelivery),
            Case.of("tiered-share/read-committed", SHARE_FETCH, TieredReadCases::shareReadCommitted));

    private TieredReadCases() {}

    private static void offsets(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        for (long offset : List.of(0, 2, 4, 11, 12, 16, 17)) {
            Consumption.check(s, "from " + offset, t, offset);
        }
        Consumption.check(s, "with room for one byte", t, 0, fetch -> fetch.with("maxBytes: 1"));
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 16);
        Consumption.check(s, "all tiered", t, 0);
        s.check("produce after that", produce(t, 0, Batch.of(1)));
    }

    private static void codecs(Session s) {
        Topic t = Tiers.create(s, "t");
        Batch.CODECS.forEach(codec -> append(s, t, 0, Batch.of(2).codec(codec)));
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 2L * Batch.CODECS.size());
        Consumption.check(s, "every codec", t, 0);
    }

    private static void transactions(Session s) {
        Topic t = withTransactions(s);
        checkIsolationLevels(s, "partly tiered", t);
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 16);
        checkIsolationLevels(s, "all tiered", t);
    }

    private static void checkIsolationLevels(Session s, String state, Topic t) {
        Consumption.check(s, state + ": read uncommitted", t, 0);
        for (long offset = 0; offset < 16; offset++) {
            Consumption.check(s, state + ": read committed from " + offset, t, offset, Records::readCommitted);
        }
        Consumption.check(s, state + ": read committed, a batch at a time", t, 0, fetch -> readCommitted(fetch).with("maxBytes: 1"));
    }

    /**
     * A topic of 16 offsets, of which 13 to 15 are local. Producer a aborts across three tiered
     * segments and then commits. Producer b commits across two, and then aborts across the two tiers.
     */
    private static Topic withTransactions(Session s) {
        Topic t = Tiers.create(s, "t", ONLY_ACTIVE_IS_LOCAL);
        Producer a = new Producer(s, "a");
        Producer b = new Producer(s, "b");
        append(s, t, 0, segmentOpener(0));
        a.write(t, 0, 0, 2);
        b.write(t, 0, 0, 1);
        append(s, t, 0, segmentOpener(1));
        a.write(t, 0, 2, 1);
        b.write(t, 0, 1, 1);
        b.finish(true);
        append(s, t, 0, segmentOpener(2));
        a.finish(false);
        a.write(t, 0, 3, 1);
        b.write(t, 0, 2, 1);
        a.finish(true);
        append(s, t, 0, segmentOpener(3));
        b.finish(false);
        append(s, t, 0, Batch.of(1));
        awaitLocalStart(s, t, 13);
        return t;
    }

    /** One response has to serve two tiered partitions and a local one. Only the first batch of each is certain. */
    private static void severalPartitions(Session s) {
        Topic first = Tiers.createPartlyTiered(s, "first");
        Topic second = Tiers.createPartlyTiered(s, "second");
        Topic local = Topics.create(s, "local", 1);
        append(s, local, 0, Batch.of(2));
        // Kafka counts the whole limit of a tiered partition against that of the response, so each gets only a part.
        int limit = Records.ROOMY / 4;
        Request all = fetch(first, List.of(from(0, 1, limit)))
                .and(fetch(local, List.of(from(0, 0, limit))))
                .and(fetch(second, List.of(from(0, 5, limit))))
                .comparing(answer -> answer.findParents("highWatermark").forEach(TieredReadCases::keepFirstBatch));
        s.checkOnce(answer -> answer.findParents("highWatermark").stream().noneMatch(each -> each.path("records").isEmpty()),
                "all three", all);
    }

    private static void keepFirstBatch(JsonNode partition) {
        ArrayNode batches = (ArrayNode) partition.get("records");
        JsonNode first = batches.get(0);
        batches.removeAll().add(first);
    }

    private static void leaderEpoch(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        Tiers.set(s, t, NOTHING_IS_LOCAL);
        awaitLocalStart(s, t, 16);
        s.check("the tiered epoch", endOfEpoch(t, 0, 0, -1));
        s.check("a later epoch", endOfEpoch(t, 0, 1, -1));
    }

    private static void shareDelivery(Session s) {
        Topic t = Tiers.createPartlyTiered(s, "t");
        ShareSession a = ShareSession.first(s, t);
        checkDeliveries(s, "both tiers", a, 15);
        a.check("release a tiered batch", a.acknowledge(range(0, 4, ACCEPT), range(5, 7, RELEASE), range(8, 15, ACCEPT)));
        checkDeliveries(s, "the released batch", a, 7);
        String later = ShareGroups.startingAt(s, "later", 6, t);
        checkDeliveries(s, "from inside a tiered batch", ShareSession.joining(s, later, "a", t), 15);
    }

    private static void shareReadCommitted(Session s) {
        Topic t = withTransactions(s);
        checkDeliveries(s, "both tiers", ShareSession.first(s, t, "share.isolation.level=read_committed"), 15);
    }

    /** Fetches until the member has acquired this offset, and records all that its application got as one step. */
    private static void checkDeliveries(Session s, String label, ShareSession session, long through) {
        ObjectNode outcome = JsonNodeFactory.instance.objectNode();
        ArrayNode delivered = outcome.putArray("delivered");
        while (delivered.valueStream().noneMatch(record -> record.get("offset").asLong() >= through)) {
            delivered.addAll(ShareDeliveries.records(session.awaitDelivery()));
        }
        s.record(label, request(SHARE_FETCH, "").at(s.version(SHARE_FETCH)), outcome);
    }
}
