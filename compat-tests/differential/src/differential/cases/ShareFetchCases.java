package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.EARLIEST;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.RELEASE;
import static differential.fixtures.ShareSession.range;
import static differential.wire.Answers.without;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_FETCH;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Records;
import differential.fixtures.ShareDeliveries;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Which records a ShareFetch acquires: limits, redeliveries, the window, the start offset and transactions. */
final class ShareFetchCases {
    static final List<Case> ALL = List.of(
            Case.of("share-fetch/limits", SHARE_FETCH, ShareFetchCases::limits),
            Case.of("share-fetch/record-limit", SHARE_FETCH, ShareFetchCases::recordLimit).since(2),
            Case.of("share-fetch/waiting", SHARE_FETCH, ShareFetchCases::waiting),
            Case.of("share-fetch/delivery-limit", SHARE_FETCH, ShareFetchCases::deliveryLimit).since(2),
            Case.of("share-fetch/late-deliveries", SHARE_FETCH, ShareFetchCases::lateDeliveries).since(2),
            Case.of("share-fetch/lock-expiry", SHARE_FETCH, ShareFetchCases::lockExpiry).since(2),
            Case.of("share-fetch/window", SHARE_FETCH, ShareFetchCases::window).since(2),
            Case.of("share-fetch/auto-offset-reset", SHARE_FETCH, ShareFetchCases::autoOffsetReset).since(2),
            Case.of("share-fetch/transactions", SHARE_FETCH, ShareFetchCases::transactions).since(2),
            Case.of("share-fetch/delete-records", SHARE_FETCH, ShareFetchCases::deleteRecords).since(2));

    private static final String RECORD_LIMIT = "shareAcquireMode: 1, maxRecords: ?";

    private ShareFetchCases() {}

    private static void limits(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        ShareSession b = a.colleague("b");
        append(s, t, 0, Batch.of(3), Batch.of(3).codec("gzip"), Batch.of(3), Batch.of(3), Batch.of(3), Batch.of(3));
        a.checkDelivery("one record brings its whole batch", a.fetch().with("maxRecords: 1"));
        b.checkDelivery("four bring two batches", b.fetch().with("maxRecords: 4"));
        a.check("no records", a.fetch().with("maxRecords: 0"));
        a.checkDelivery("one byte brings one batch", a.fetch().with("maxBytes: 1"));
        b.checkDelivery("the batch size is no limit", b.fetch().with("batchSize: 1"));
        a.check("all are held", a.fetch());
        ShareSession.joining(s, ShareGroups.group(s, "other", EARLIEST), "a", t).checkDelivery("another group gets them all");
    }

    private static void recordLimit(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        ShareSession b = a.colleague("b");
        append(s, t, 0, Batch.of(5), Batch.of(5));
        a.checkDelivery("part of a batch", a.fetch().with(RECORD_LIMIT, 2));
        b.checkDelivery("across two batches", b.fetch().with(RECORD_LIMIT, 4));
        a.check("a record that was sent but not acquired", a.acknowledge(range(2, 2, ACCEPT)));
        a.check("release", a.acknowledge(range(0, 1, RELEASE)));
        b.checkDelivery("released records come first", b.fetch().with(RECORD_LIMIT, 3));
        a.checkDelivery("the rest, in the other mode", a.fetch().with("maxRecords: 1"));
        a.check("an unknown mode", a.fetch().with("shareAcquireMode: 2"));
    }

    private static void waiting(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        a.check("the wait runs out", a.fetch().with("maxWaitMs: 50"));
        Session.Pending fetch = a.startWaiting();
        append(s, t, 0, Batch.of(2));
        fetch.check("an append ends the wait");
    }

    private static void deliveryLimit(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t, "share.delivery.count.limit=2");
        append(s, t, 0, Batch.of(2));
        a.checkDelivery("first");
        a.setUp(a.acknowledge(range(0, 1, RELEASE)));
        append(s, t, 0, Batch.of(1));
        a.checkDelivery("second, with a new record");
        a.check("release at the limit", a.acknowledge(range(0, 2, RELEASE)));
        a.checkDelivery("only the new record is left");
        s.check("lag", ShareGroups.describeLag(a.member.group, t));
    }

    /** Deliveries shrink as records near the limit, so that one bad record does not use up the attempts of its batch. */
    private static void lateDeliveries(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        append(s, t, 0, Batch.of(4));
        for (int attempt = 1; attempt <= 3; attempt++) {
            a.setUp(a.acknowledge(ShareDeliveries.all(a.checkDelivery("attempt " + attempt), RELEASE)));
        }
        a.checkDelivery("attempt 4, first half");
        a.checkDelivery("attempt 4, second half");
        a.setUp(a.acknowledge(range(0, 3, RELEASE)));
        for (int offset = 0; offset < 4; offset++) {
            a.checkDelivery("attempt 5, offset " + offset);
        }
        a.setUp(a.acknowledge(range(0, 3, RELEASE)));
        a.check("no attempt 6", a.fetch());
    }

    private static void lockExpiry(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t, "share.record.lock.duration.ms=1000");
        ShareSession b = a.colleague("b");
        append(s, t, 0, Batch.of(2));
        a.checkDelivery("acquired");
        b.checkDelivery("delivered again");
        a.check("the first holder is too late", a.acknowledge(range(0, 1, ACCEPT)));
    }

    private static void window(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t, "share.partition.max.record.locks=100");
        ShareSession b = a.colleague("b");
        append(s, t, 0, Batch.of(10), Batch.of(80), Batch.of(20), Batch.of(10));
        Consumer<JsonNode> ranges = without("records");
        a.checkDelivery("the head", a.fetch().with("maxRecords: 1").comparing(ranges));
        b.checkDelivery("a batch overruns the window", b.fetch().comparing(ranges));
        b.check("full", b.fetch());
        b.check("finished records still count", b.fetch(range(10, 109, ACCEPT)));
        a.setUp(a.acknowledge(range(0, 9, RELEASE)));
        b.checkDelivery("a full window still redelivers", b.fetch().comparing(ranges));
        b.setUp(b.acknowledge(range(0, 9, ACCEPT)));
        a.checkDelivery("the window has moved", a.fetch().comparing(ranges));
    }

    private static void autoOffsetReset(Session s) {
        Topic t = Topics.create(s, "t", 1);
        // T0 is two hours ago.
        append(s, t, 0, Batch.at(0, 1), Batch.at(2, TimeUnit.MINUTES.toMillis(90)));
        s.setUp(Records.deleteRecords(t, 0, 1));
        resetting(s, t, "earliest", EARLIEST).checkDelivery("earliest");
        resetting(s, t, "hour", "share.auto.offset.reset=by_duration:PT1H").checkDelivery("an hour ago");
        ShareSession latest = resetting(s, t, "default");
        latest.awaitStartAboveZero();
        append(s, t, 0, Batch.at(3));
        latest.checkDelivery("latest is the default");
    }

    private static ShareSession resetting(Session s, Topic t, String group, String... settings) {
        return ShareSession.joining(s, ShareGroups.group(s, group, settings), "a", t);
    }

    private static void transactions(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer producer = new Producer(s, "x");
        producer.write(t, 0, 0, 2);
        producer.finish(false);
        producer.write(t, 0, 2, 2);
        producer.finish(true);
        producer.write(t, 0, 4, 1);
        resetting(s, t, "uncommitted", EARLIEST).checkDelivery("read_uncommitted is the default");
        ShareSession a = ShareSession.first(s, t, "share.isolation.level=read_committed");
        JsonNode delivery = a.checkDelivery("read_committed");
        a.check("an open transaction is held back", a.fetch(ShareDeliveries.all(delivery, ACCEPT)));
        s.check("aborted records are not lag", ShareGroups.describeLag(a.member.group, t));
        producer.finish(true);
        a.checkDelivery("after its commit");
    }

    private static void deleteRecords(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        append(s, t, 0, Batch.of(2), Batch.of(2), Batch.of(2));
        a.awaitDelivery();
        a.setUp(a.acknowledge(range(2, 5, RELEASE)));
        s.setUp(Records.deleteRecords(t, 0, 4));
        a.checkDelivery("released records below the log's start are skipped");
        a.check("a held record below the log's start", a.acknowledge(range(0, 1, RELEASE)));
        a.check("it does not come back", a.fetch(range(4, 5, ACCEPT)));
        append(s, t, 0, Batch.of(2), Batch.of(2));
        s.setUp(Records.deleteRecords(t, 0, 8));
        a.checkDelivery("the log's start passed the whole window");
    }
}
