package differential.cases;

import static differential.fixtures.Configs.GROUP;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Records.append;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.GAP;
import static differential.fixtures.ShareSession.REJECT;
import static differential.fixtures.ShareSession.RELEASE;
import static differential.fixtures.ShareSession.RENEW;
import static differential.fixtures.ShareSession.range;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_ACKNOWLEDGE;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_FETCH;

import differential.fixtures.Batch;
import differential.fixtures.Configs;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.stream.Stream;
import org.apache.kafka.common.protocol.ApiKeys;

/** Acknowledgements, sent in a ShareAcknowledge and carried by a ShareFetch. */
final class ShareAcknowledgeCases {
    static final List<Case> ALL = Stream.of(
                    both("types", 1, ShareAcknowledgeCases::types),
                    both("validation", 1, ShareAcknowledgeCases::validation),
                    both("record-states", 1, ShareAcknowledgeCases::recordStates),
                    both("renew", 2, ShareAcknowledgeCases::renew))
            .flatMap(List::stream)
            .toList();

    private static final String RENEWING = "isRenewAck: true";

    /** A member that holds offsets 0 to 5, and sends its acknowledgements with one of the two APIs. */
    private record Holder(ShareSession session, ApiKeys api) {
        Request acknowledging(Object... ranges) {
            // A fetch for no records acquires nothing, so both APIs leave the same state behind.
            return api == SHARE_ACKNOWLEDGE
                    ? session.acknowledge(ranges)
                    : session.fetch(ranges).with("minBytes: 0, maxBytes: 0, maxRecords: 0");
        }

        void check(String label, Object... ranges) {
            session.check(label, acknowledging(ranges));
        }
    }

    private interface Script {
        void run(Session s, Holder holder);
    }

    private ShareAcknowledgeCases() {}

    private static List<Case> both(String name, int oldestVersion, Script script) {
        return List.of(
                Case.of("share-acknowledge/" + name, SHARE_ACKNOWLEDGE, s -> script.run(s, holder(s, SHARE_ACKNOWLEDGE))).since(oldestVersion),
                Case.of("share-acknowledge/" + name + "-in-fetch", SHARE_FETCH, s -> script.run(s, holder(s, SHARE_FETCH))).since(oldestVersion));
    }

    private static Holder holder(Session s, ApiKeys api) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(6));
        ShareSession session = ShareSession.joining(s, ShareGroups.startingAt(s, "g", 0, t), "a", t);
        session.awaitDelivery();
        return new Holder(session, api);
    }

    private static void types(Session s, Holder a) {
        a.check("one type for each offset", range(0, 3, RELEASE, ACCEPT, REJECT, GAP));
        a.check("two ranges", range(4, 4, ACCEPT), range(5, 5, RELEASE));
        s.check("lag", ShareGroups.describeLag(a.session.member.group, a.session.topic));
        a.session.checkDelivery("only the released records come back");
        a.check("finish", range(0, 0, REJECT), range(5, 5, ACCEPT));
        a.session.check("nothing is left", a.session.fetch());
        s.check("no lag", ShareGroups.describeLag(a.session.member.group, a.session.topic));
    }

    private static void validation(Session s, Holder a) {
        a.check("reversed", range(1, 0, ACCEPT));
        a.check("overlapping", range(0, 2, ACCEPT), range(1, 3, ACCEPT));
        a.check("sharing an offset", range(0, 2, ACCEPT), range(2, 3, ACCEPT));
        a.check("descending", range(3, 4, ACCEPT), range(0, 1, ACCEPT));
        a.check("no type", range(0, 0));
        a.check("too few types", range(0, 2, ACCEPT, ACCEPT));
        a.check("too many types", range(0, 0, ACCEPT, ACCEPT));
        a.check("type 5", range(0, 0, 5));
        a.check("type -1", range(0, 0, -1));
        a.check("renew without the flag", range(0, 0, RENEW));
        a.check("no ranges");
        a.check("none of these took effect", range(0, 5, ACCEPT));
    }

    private static void recordStates(Session s, Holder a) {
        Holder b = new Holder(a.session.colleague("b"), a.api);
        b.session.setUp(b.session.fetch());
        b.check("another member's records", range(0, 5, ACCEPT));
        a.check("past the acquired records", range(6, 6, ACCEPT));
        a.check("partly past them", range(5, 6, ACCEPT));
        a.check("accept and release", range(2, 3, ACCEPT, RELEASE));
        a.check("accepted twice", range(2, 2, ACCEPT));
        a.check("accepted after its release", range(3, 3, ACCEPT));
        a.check("a good range and a bad one", range(0, 1, ACCEPT), range(2, 2, ACCEPT));
        a.check("the good one was undone", range(0, 1, REJECT));
        a.check("below the start offset", range(0, 1, RELEASE));
        b.session.checkDelivery("what is available");
    }

    private static void renew(Session s, Holder a) {
        ShareSession session = a.session;
        session.check("renew", a.acknowledging(range(0, 5, RENEW)).with(RENEWING));
        session.check("with other types", a.acknowledging(range(0, 2, RENEW, ACCEPT, RELEASE)).with(RENEWING));
        session.check("a record that is not held", a.acknowledging(range(2, 2, RENEW)).with(RENEWING));
        session.check("the flag alone", a.acknowledging(range(3, 3, ACCEPT)).with(RENEWING));
        if (a.api == SHARE_FETCH) {
            for (String field : List.of("maxWaitMs: 1", "minBytes: 1", "maxBytes: 1", "maxRecords: 1")) {
                session.check(field, a.acknowledging(range(0, 0, RENEW)).with(RENEWING).with(field));
            }
        }
        s.setUp(Configs.alter(GROUP, session.member.group, SET, "share.renew.acknowledge.enable=false"));
        Topics.settle(s);
        session.check("disabled", a.acknowledging(range(0, 0, RENEW)).with(RENEWING));
        a.check("a renewed record is still held", range(0, 0, RELEASE));
        session.checkDelivery("renewing is not a delivery");
    }
}
