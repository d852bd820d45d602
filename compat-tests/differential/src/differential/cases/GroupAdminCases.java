package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.deleteGroups;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.findCoordinator;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.FIND_COORDINATOR;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_GROUPS;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** FindCoordinator, DescribeGroups, ListGroups and DeleteGroups. */
final class GroupAdminCases {
    static final List<Case> ALL = List.of(
            Case.of("find-coordinator/keys", FIND_COORDINATOR, GroupAdminCases::coordinators),
            Case.of("describe-groups/states", DESCRIBE_GROUPS, GroupAdminCases::describe),
            Case.of("list-groups/filters", LIST_GROUPS, GroupAdminCases::list),
            Case.of("delete-groups/states", DELETE_GROUPS, GroupAdminCases::delete));

    private GroupAdminCases() {}

    private static void coordinators(Session s) {
        String g = group(s, "g");
        s.check("group", findCoordinator(0, g));
        s.check("empty key", findCoordinator(0, ""));
        if (s.version() >= 1) {
            s.check("transaction", findCoordinator(1, Producer.transactionalId(s, "x")));
            s.check("malformed share key", findCoordinator(2, g));
            s.check("unknown key type", findCoordinator(9, g));
        }
        if (s.version() >= 4) {
            s.check("several keys", findCoordinator(0, s.name("h"), g, g));
            s.check("no keys", findCoordinator(0, g).with("coordinatorKeys: []"));
        }
    }

    private static void describe(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        s.check("unknown group", Groups.describe(g));
        s.check("no groups", Groups.describe());
        s.setUp(commit(g, t, 0, 1));
        s.check("only offsets", Groups.describe(g));
        ClassicMember a = new ClassicMember(s, g, "a").consuming(t, 0);
        ClassicMember b = new ClassicMember(s, g, "b").consuming(t, 1).asInstance("instance");
        form(a, b);
        s.check("stable", Groups.describe(g));
        s.check("several, with authorized operations",
                Groups.describe(g, group(s, "unknown")).with("includeAuthorizedOperations: true"));
        s.setUp(b.leave());
        s.check("collecting joins", Groups.describe(g));
        a.joined(s.setUp(a.join()));
        s.check("awaiting the assignment", Groups.describe(g));
        s.setUp(a.leave());
        s.check("empty", Groups.describe(g));
        ConsumerMember modern = new ConsumerMember(s, group(s, "modern"), "a");
        modern.setUp(modern.join(t));
        s.check("a group of the consumer protocol", Groups.describe(modern.group));
    }

    private static void list(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.setUp(commit(group(s, "offsets"), t, 0, 1));
        form(new ClassicMember(s, group(s, "stable"), "a"));
        s.setUp(new ClassicMember(s, group(s, "completing"), "a").obtainId().join());
        ConsumerMember modern = new ConsumerMember(s, group(s, "modern"), "a");
        modern.setUp(modern.join(t));
        s.checkOnce(answer -> answer.toString().contains(s.name("completing")), "all", Groups.list(s));
        if (s.version() >= 4) {
            s.check("by state", Groups.list(s).with("statesFilter: ['Stable']"));
            s.check("by states, in any case", Groups.list(s).with("statesFilter: ['EMPTY', 'completingrebalance']"));
            s.check("unknown state", Groups.list(s).with("statesFilter: ['Asleep']"));
        }
        if (s.version() >= 5) {
            s.check("by type", Groups.list(s).with("typesFilter: ['Consumer']"));
            s.check("by type and state", Groups.list(s).with("typesFilter: ['classic'], statesFilter: ['Stable']"));
            s.check("unknown type", Groups.list(s).with("typesFilter: ['other']"));
        }
    }

    private static void delete(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String offsets = group(s, "offsets");
        s.setUp(commit(offsets, t, 0, 1));
        ClassicMember classic = new ClassicMember(s, group(s, "classic"), "a");
        form(classic);
        ConsumerMember modern = new ConsumerMember(s, group(s, "modern"), "a");
        modern.setUp(modern.join(t));
        s.check("no groups", deleteGroups());
        s.check("only offsets", deleteGroups(offsets));
        s.check("its offsets", fetchOffsets(offsets, t, 0));
        s.check("deleted, and with members", deleteGroups(offsets, classic.group, modern.group));
        s.setUp(classic.leave());
        modern.setUp(modern.leave());
        s.check("emptied, one named twice", deleteGroups(classic.group, modern.group, classic.group));
        s.check("result", Groups.list(s));
        s.check("generations start anew", new ClassicMember(s, classic.group, "b").obtainId().join());
        s.check("epochs start anew", modern.join(t));
    }
}
