package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.EARLIEST;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.range;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_ACKNOWLEDGE;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_FETCH;

import differential.fixtures.Batch;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareMember;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Share sessions: their epochs, the partitions in them, and what becomes of acquired records when one ends. */
final class ShareSessionCases {
    static final List<Case> ALL = List.of(
            Case.of("share-session/fetch-epochs", SHARE_FETCH, ShareSessionCases::fetchEpochs),
            Case.of("share-session/acknowledge-epochs", SHARE_ACKNOWLEDGE, ShareSessionCases::acknowledgeEpochs),
            Case.of("share-session/partitions", SHARE_FETCH, ShareSessionCases::partitions),
            Case.of("share-session/unknown-partitions", SHARE_FETCH, ShareSessionCases::unknownPartitions),
            Case.of("share-session/ending", SHARE_FETCH, ShareSessionCases::ending));

    private ShareSessionCases() {}

    private static Request atEpoch(int epoch, Request request) {
        return request.with("shareSessionEpoch: ?", epoch);
    }

    private static void checkIds(Session s, Request request) {
        for (String fields : List.of("memberId: ''", "memberId: null", "groupId: ''", "groupId: null")) {
            s.check(fields, request.with(fields));
        }
        s.check("a member id of 37 characters", request.with("memberId: ?", "m".repeat(37)));
    }

    private static void fetchEpochs(Session s) {
        ShareSession a = ShareSession.first(s, Topics.create(s, "t", 1));
        checkIds(s, atEpoch(1, a.fetch()));
        a.check("no session yet", atEpoch(1, a.fetch()));
        a.check("closing no session", atEpoch(-1, a.fetch()));
        a.check("opening with acknowledgements", a.fetch(range(0, 0, ACCEPT)));
        a.check("open", a.fetch());
        a.check("next", a.fetch());
        a.check("an epoch repeated", atEpoch(1, a.fetch()));
        a.check("an epoch skipped", atEpoch(3, a.fetch()));
        a.check("a negative epoch", atEpoch(-2, a.fetch()));
        a.check("another member's id", a.fetch().with("memberId: 'b'"));
        a.check("another group's id", a.fetch().with("groupId: ?", s.name("other")));
        a.check("the session survived", a.fetch());
        a.check("open again", atEpoch(0, a.fetch()));
        a.check("the old session's epoch", atEpoch(3, a.fetch()));
        a.check("close", atEpoch(-1, a.fetch()));
        a.check("closed", atEpoch(1, a.fetch()));
        a.check("open without partitions", a.fetch().with("topics: []"));
    }

    private static void acknowledgeEpochs(Session s) {
        ShareSession a = ShareSession.first(s, Topics.create(s, "t", 1));
        checkIds(s, atEpoch(1, a.acknowledge()));
        a.check("cannot open a session", a.acknowledge());
        a.check("no session yet", atEpoch(1, a.acknowledge()));
        a.check("closing no session", atEpoch(-1, a.acknowledge()));
        a.setUp(a.fetch());
        a.check("no topics", a.acknowledge().with("topics: []"));
        a.check("an epoch repeated", atEpoch(1, a.acknowledge()));
        a.check("an epoch skipped", atEpoch(3, a.acknowledge()));
        a.check("epoch 0 in a session", atEpoch(0, a.acknowledge()));
        a.check("a fetch continues the count", a.fetch());
        a.check("close", atEpoch(-1, a.acknowledge().with("topics: []")));
        a.check("closed", atEpoch(3, a.acknowledge()));
    }

    private static void partitions(Session s) {
        Topic t = Topics.create(s, "t", 2);
        ShareSession a = new ShareSession(s, ShareMember.joined(s, ShareGroups.group(s, "g", EARLIEST), "a", 2, t), t);
        append(s, t, 0, Batch.of(1));
        append(s, t, 1, Batch.of(2));
        a.checkDelivery("one partition");
        a.checkDelivery("a second is added", a.fetch().with(ShareSession.on(t, 1)));
        a.check("nothing new", a.fetch().with("topics: []"));
        append(s, t, 0, Batch.of(1));
        append(s, t, 1, Batch.of(1));
        a.checkDelivery("the session remembers both", a.fetch().with("topics: []"));
        a.check("forget one", a.fetch().with("topics: [], forgottenTopicsData: [{topicId: ?, partitions: [0]}]", t.id()));
        append(s, t, 0, Batch.of(1));
        append(s, t, 1, Batch.of(1));
        a.checkDelivery("only the other", a.fetch().with("topics: []"));
        a.check("the forgotten one's records are still held", a.acknowledge(range(0, 1, ACCEPT)));
    }

    private static void unknownPartitions(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        a.check("an unknown partition", a.fetch().with(ShareSession.on(t, 7)));
        a.check("the error is repeated", a.fetch().with("topics: []"));
        a.check("acknowledging it in a fetch", a.fetch().with(ShareSession.on(t, 7, range(0, 0, ACCEPT))));
        a.check("acknowledging it", a.acknowledge().with(ShareSession.on(t, 7, range(0, 0, ACCEPT))));
        a.check("acknowledging a partition that nobody fetched", a.acknowledge(range(0, 0, ACCEPT)));
        append(s, t, 0, Batch.of(1));
        a.checkDelivery("forgotten for a good one", a.fetch().with("forgottenTopicsData: [{topicId: ?, partitions: [7]}]", t.id()));
        Topics.delete(s, t);
        a.check("acknowledging in a deleted topic", a.acknowledge(range(0, 0, ACCEPT)));
        a.check("fetching a deleted topic", atEpoch(0, a.fetch()));
    }

    private static void ending(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t, "share.delivery.count.limit=10");
        ShareSession b = a.colleague("b");
        append(s, t, 0, Batch.of(3));
        a.checkDelivery("first delivery");
        a.check("opening again keeps the records", atEpoch(0, a.fetch()));
        a.check("closing with a fetch", atEpoch(-1, a.fetch(range(0, 0, ACCEPT))));
        b.checkDelivery("the rest is released");
        b.check("closing with an acknowledgement", atEpoch(-1, b.acknowledge(range(1, 1, ACCEPT))));
        a.checkDelivery("the last one is released");
        a.member.setUp(a.member.leave());
        b.check("leaving the group releases nothing", b.fetch());
        a.disconnect();
        b.checkDelivery("a closed connection does");
    }
}
