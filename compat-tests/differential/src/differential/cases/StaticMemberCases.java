package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.awaitState;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.JOIN_GROUP;

import differential.fixtures.ClassicMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** Static members of a classic group (KIP-345). */
final class StaticMemberCases {
    static final List<Case> ALL = List.of(
            Case.of("static-member/restart", JOIN_GROUP, StaticMemberCases::restart).since(5),
            Case.of("static-member/changed-protocols", JOIN_GROUP, StaticMemberCases::changedProtocols).since(8),
            Case.of("static-member/restart-in-rebalance", JOIN_GROUP, StaticMemberCases::restartInRebalance).since(8),
            Case.of("static-member/rebalance-timeout", JOIN_GROUP, StaticMemberCases::rebalanceTimeout).since(9));

    private StaticMemberCases() {}

    private static ClassicMember instance(Session s, String group, String name) {
        return new ClassicMember(s, group, name).asInstance("instance-" + name);
    }

    private static void restart(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        ClassicMember a = instance(s, g, "a");
        ClassicMember b = instance(s, g, "b");
        form(a, b);
        ClassicMember newB = instance(s, g, "b");
        newB.joined(s.check("a follower restarts", newB.join()));
        s.check("it keeps its assignment", newB.sync());
        s.check("no rebalance", a.heartbeat());
        s.check("the old id's heartbeat", b.heartbeat());
        s.check("the old id's sync", b.sync());
        s.check("the old id's commit", b.commit(t, 0, 1));
        s.check("the old id's join", b.join());
        s.check("the old id's leave", b.leave());
        s.check("the old id without its instance", b.heartbeat().with("groupInstanceId: null"));
        s.check("a known id with an unknown instance", newB.join().with("groupInstanceId: 'nowhere'"));
        ClassicMember newA = instance(s, g, "a");
        newA.joined(s.check("the leader restarts", newA.join().from("another client")));
        s.check("the leader keeps its assignment", newA.sync());
        s.check("result", Groups.describe(g));
    }

    private static void changedProtocols(Session s) {
        String g = group(s, "g");
        form(instance(s, g, "a").offering("first", "second"));
        ClassicMember same = instance(s, g, "a").offering("first", "second", "third");
        s.check("the chosen protocol stays", same.join());
        s.check("the chosen protocol changes", instance(s, g, "a").offering("second", "first").join());
        s.check("result", Groups.describe(g));
    }

    private static void restartInRebalance(Session s) {
        String g = group(s, "g");
        ClassicMember a = instance(s, g, "a");
        ClassicMember b = instance(s, g, "b");
        form(a, b);
        Session.Pending oldJoin = s.start(a.join());
        awaitState(s, g, "PreparingRebalance", 2);
        ClassicMember newA = instance(s, g, "a");
        Session.Pending newJoin = s.start(newA.join());
        oldJoin.check("the waiting join is fenced");
        b.joined(s.check("the follower", b.join()));
        newA.joined(newJoin.check("the restarted leader"));

        Session.Pending restarted = s.start(instance(s, g, "b").join());
        awaitState(s, g, "PreparingRebalance", 2);
        s.check("a restart before the assignment voids it", newA.assign(newA, b));
        s.check("the leader rejoins", newA.join());
        restarted.check("the restarted follower");
    }

    private static void rebalanceTimeout(Session s) {
        String g = group(s, "g");
        ClassicMember a = instance(s, g, "a").impatient();
        form(a);
        s.check("the absent member stays, and loses the lead", instance(s, g, "b").impatient().join());
        s.check("its heartbeat", a.heartbeat());
    }
}
