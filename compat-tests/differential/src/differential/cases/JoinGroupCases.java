package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.awaitState;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.JOIN_GROUP;

import differential.fixtures.ClassicMember;
import differential.fixtures.Groups;
import differential.script.Case;
import differential.script.Session;
import java.util.List;

/** How the dynamic members of a classic group get from one generation to the next. */
final class JoinGroupCases {
    static final List<Case> ALL = List.of(
            Case.of("join-group/first-member", JOIN_GROUP, JoinGroupCases::firstMember),
            Case.of("join-group/errors", JOIN_GROUP, JoinGroupCases::errors),
            Case.of("join-group/second-member", JOIN_GROUP, JoinGroupCases::secondMember),
            Case.of("join-group/rejoin", JOIN_GROUP, JoinGroupCases::rejoin),
            Case.of("join-group/vote", JOIN_GROUP, JoinGroupCases::vote).since(6),
            Case.of("join-group/pending-member", JOIN_GROUP, JoinGroupCases::pendingMember).since(9),
            Case.of("join-group/session-timeout", JOIN_GROUP, JoinGroupCases::sessionTimeout).since(9),
            Case.of("join-group/rebalance-timeout", JOIN_GROUP, JoinGroupCases::rebalanceTimeout).since(9),
            Case.of("join-group/sync-timeout", JOIN_GROUP, JoinGroupCases::syncTimeout).since(9));

    private JoinGroupCases() {}

    private static void firstMember(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").offering("first", "second");
        a.joined(s.check("without an id", a.join()));
        if (s.version() >= 4) {
            a.joined(s.check("with the id given", a.join().with("reason: 'starting'")));
        }
        Groups.awaitFirstJoin(s, g);
        s.check("before the assignment", Groups.describe(g));
        s.check("repeated", a.join());
        s.check("assign", a.assign(a));
        s.check("after the assignment", Groups.describe(g));
        s.setUp(a.leave());
        ClassicMember b = new ClassicMember(s, g, "b").offering("third").obtainId();
        s.check("an emptied group takes another protocol type", b.join().with("protocolType: 'other'"));
    }

    private static void errors(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        s.check("empty group id", a.join().with("groupId: ''"));
        s.check("session timeout too short", a.join().with("sessionTimeoutMs: 99"));
        s.check("session timeout too long", a.join().with("sessionTimeoutMs: 1800001"));
        s.check("unknown member of an unknown group", a.join().with("memberId: 'nobody'"));
        s.check("no group was made", Groups.describe(g));
        s.check("no protocols", a.join().with("protocols: []"));
        s.check("empty protocol type", a.join().with("protocolType: ''"));
        form(a);
        ClassicMember b = new ClassicMember(s, g, "b");
        s.check("unknown member", b.join().with("memberId: 'nobody'"));
        s.check("another protocol type", b.join().with("protocolType: 'other'"));
        s.check("no protocol in common", b.offering("second").join());
        s.check("unknown member, no protocol in common", b.join().with("memberId: 'nobody'"));
        s.check("the only member drops its protocol", a.offering("second").join());
        s.check("undisturbed", Groups.describe(g));
    }

    private static void secondMember(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        form(a);
        Session.Pending waiting = s.start((s.version() >= 4 ? b.obtainId() : b).join());
        awaitState(s, g, "PreparingRebalance", 2);
        s.check("while joins are collected", Groups.describe(g));
        a.joined(s.check("the leader", a.join()));
        b.joined(waiting.check("the follower"));
        s.check("assign", a.assign(a, b));
        s.check("the follower's share", b.sync());
    }

    private static void rejoin(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        form(a, b);
        s.check("an unchanged follower", b.join());
        s.check("no rebalance", a.heartbeat());
        rebalance(s, "the leader rejoins", a, b);
        s.check("an unchanged follower before the assignment", b.join());
        s.check("an unchanged leader before the assignment", a.join());
        rebalance(s, "a follower changes before the assignment", b.offering("first", "second"), a);
        s.setUp(a.assign(a, b));
        rebalance(s, "a follower reorders its protocols", b.offering("second", "first"), a);
    }

    private static void rebalance(Session s, String why, ClassicMember first, ClassicMember second) {
        Session.Pending waiting = s.start(first.join());
        awaitState(s, first.group, "PreparingRebalance", 2);
        second.joined(s.check(why + ", the other's answer", second.join()));
        first.joined(waiting.check(why + ", its answer"));
    }

    /** Kafka breaks a tie in hash order, so there is none. */
    private static void vote(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").offering("first", "second");
        ClassicMember b = new ClassicMember(s, g, "b").offering("first", "second");
        ClassicMember c = new ClassicMember(s, g, "c").offering("first", "second");
        form(a, b, c);
        Session.Pending second = s.start(b.offering("second", "first").join());
        awaitState(s, g, "PreparingRebalance", 3);
        Session.Pending third = s.start(c.offering("only mine", "second", "first").join());
        s.check("the leader is outvoted", a.join());
        second.check("second member");
        third.check("third member");
    }

    private static void pendingMember(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        form(a);
        ClassicMember b = new ClassicMember(s, g, "b").obtainId();
        s.check("an id alone starts no rebalance", a.heartbeat());
        s.check("its heartbeat", b.heartbeat());
        Session.Pending waiting = s.start(a.join());
        awaitState(s, g, "PreparingRebalance", 1);
        s.check("it leaves", b.leave());
        a.joined(waiting.check("the rebalance waited for it"));
        s.check("its id is forgotten", b.join());

        ClassicMember c = new ClassicMember(s, g, "c");
        s.setUp(a.assign(a));
        c.joined(s.check("an id with a short session", c.join().with("sessionTimeoutMs: 300")));
        s.check("the rebalance waits until it expires", a.join());
        s.check("the expired id", c.join());
    }

    private static void sessionTimeout(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        form(a);
        ClassicMember b = new ClassicMember(s, g, "b").obtainId();
        Session.Pending waiting = s.start(b.join().with("sessionTimeoutMs: 300"));
        awaitState(s, g, "PreparingRebalance", 2);
        a.joined(s.check("the leader", a.join()));
        b.joined(waiting.check("the member with a short session"));
        awaitState(s, g, "PreparingRebalance", 1);
        s.check("the expired member", b.heartbeat());
        s.check("the survivor", a.join());
    }

    private static void rebalanceTimeout(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").impatient();
        form(a);
        s.check("the newcomer leads", new ClassicMember(s, g, "b").impatient().obtainId().join());
        s.check("the member that did not rejoin", a.heartbeat());
    }

    private static void syncTimeout(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").obtainId();
        a.joined(s.check("join", a.join().with("rebalanceTimeoutMs: 500")));
        awaitState(s, g, "Empty", 0);
        s.check("the leader that never assigned", a.assign(a));
        s.check("the next generation", new ClassicMember(s, g, "b").obtainId().join());
    }
}
