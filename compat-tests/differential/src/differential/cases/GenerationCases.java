package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.awaitState;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.LEAVE_GROUP;
import static org.apache.kafka.common.protocol.ApiKeys.SYNC_GROUP;

import differential.fixtures.ClassicMember;
import differential.fixtures.Groups;
import differential.script.Case;
import differential.script.Session;
import java.util.List;

/** SyncGroup, Heartbeat and LeaveGroup in each state of a classic group. */
final class GenerationCases {
    static final List<Case> ALL = List.of(
            Case.of("sync-group/assignments", SYNC_GROUP, GenerationCases::assignments),
            Case.of("sync-group/errors", SYNC_GROUP, GenerationCases::syncErrors),
            Case.of("heartbeat/states", HEARTBEAT, GenerationCases::heartbeats),
            Case.of("leave-group/one-member", LEAVE_GROUP, GenerationCases::leave),
            Case.of("leave-group/while-joining", LEAVE_GROUP, GenerationCases::leaveWhileJoining).since(5),
            Case.of("leave-group/batch", LEAVE_GROUP, GenerationCases::leaveInBatch).since(3));

    private GenerationCases() {}

    private static void assignments(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        ClassicMember c = new ClassicMember(s, g, "c");
        form(a, b, c);
        ClassicMember.rejoin(a, b, c);
        Session.Pending early = s.start(b.assign(c));
        ClassicMember stranger = new ClassicMember(s, g, "stranger");
        stranger.id = "nobody";
        s.check("the leader", a.assign(a, b, stranger));
        early.check("a follower, whose own assignments count for nothing");
        s.check("a follower left out", c.sync());
        s.check("the leader again, with other assignments", a.assign(c));
        s.check("result", Groups.describe(g));
    }

    private static void syncErrors(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        s.check("unknown group", a.sync().with("memberId: 'nobody', generationId: 1"));
        s.check("empty group id", a.sync().with("groupId: ''"));
        form(a, b);
        s.check("unknown member", a.sync().with("memberId: 'nobody'"));
        s.check("old generation", a.sync().with("generationId: 1"));
        s.check("unknown member, old generation", a.sync().with("memberId: 'nobody', generationId: 1"));
        if (s.version() >= 5) {
            s.check("another protocol type", a.sync().with("protocolType: 'other'"));
            s.check("another protocol", a.sync().with("protocolName: 'other'"));
            s.check("no protocol named", a.sync().with("protocolType: null, protocolName: null"));
        }
        ClassicMember.rejoin(a, b);
        Session.Pending waiting = s.start(b.sync());
        s.setUp(a.leave());
        waiting.check("the leader leaves instead of assigning");
        s.check("while joins are collected", b.sync());
        s.setUp(b.leave());
        s.check("empty group", b.sync());
    }

    private static void heartbeats(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        s.check("unknown group", a.heartbeat().with("memberId: 'nobody', generationId: 1"));
        s.check("empty group id", a.heartbeat().with("groupId: ''"));
        form(a, b);
        heartbeatsIn(s, "stable", a);
        s.setUp(b.leave());
        heartbeatsIn(s, "collecting joins", a);
        a.joined(s.setUp(a.join()));
        heartbeatsIn(s, "awaiting the assignment", a);
        s.setUp(a.leave());
        heartbeatsIn(s, "empty", a);
    }

    private static void heartbeatsIn(Session s, String state, ClassicMember member) {
        s.check(state, member.heartbeat());
        s.check(state + ", old generation", member.heartbeat().with("generationId: ?", member.generation - 1));
        s.check(state + ", future generation", member.heartbeat().with("generationId: 99"));
        s.check(state + ", unknown member", member.heartbeat().with("memberId: 'nobody', generationId: 99"));
    }

    private static void leave(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        s.check("unknown group", a.leave());
        s.check("empty group id", a.leave().with("groupId: ''"));
        form(a, b);
        s.check("the leader", a.leave());
        s.check("the leader again", a.leave());
        s.check("one is left", Groups.describe(g));
        b.joined(s.check("it takes the lead", b.join()));
        s.check("the last member", b.leave());
        s.check("none is left", Groups.describe(g));
        s.check("emptying took a generation", new ClassicMember(s, g, "c").obtainId().join());
    }

    private static void leaveWhileJoining(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        ClassicMember c = new ClassicMember(s, g, "c");
        form(a, b, c);
        Session.Pending leader = s.start(a.join());
        awaitState(s, g, "PreparingRebalance", 3);
        s.check("a member that is waiting", a.leave());
        leader.check("its join");
        Session.Pending second = s.start(b.join());
        s.check("the member that all wait for", c.leave());
        second.check("the remaining join");
    }

    private static void leaveInBatch(Session s) {
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").asInstance("one");
        ClassicMember b = new ClassicMember(s, g, "b").asInstance("two");
        ClassicMember c = new ClassicMember(s, g, "c");
        form(a, b, c);
        s.check("no members", a.leave().with("members: []"));
        s.check("only errors", a.leave().with("members: [{memberId: 'nobody'}, {groupInstanceId: 'nowhere'}, "
                + "{memberId: ?, groupInstanceId: 'one'}, {memberId: ''}]", b.id));
        s.check("undisturbed", a.heartbeat());
        s.check("by instance, by id, and twice", a.leave().with(
                "members: [{groupInstanceId: 'two'}, {memberId: ?}, {memberId: ?}]", c.id, c.id));
        s.check("one is left", Groups.describe(g));
        s.check("a static member by its member id", a.leave().with("members: [{memberId: ?}]", a.id));
        s.check("none is left", Groups.describe(g));
    }
}
