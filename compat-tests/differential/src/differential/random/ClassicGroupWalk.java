package differential.random;

import static differential.fixtures.Groups.awaitState;
import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.deleteGroups;
import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.group;

import differential.fixtures.ClassicMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Members come, go and restart, and send requests in every phase of the rebalances that follow. */
final class ClassicGroupWalk extends Walk {
    private static final int MOST_MEMBERS = 4;

    private final Topic topic;
    private final String group;
    /** The leader comes first. */
    private final List<ClassicMember> members = new ArrayList<>();
    private final List<ClassicMember> departed = new ArrayList<>();
    private int arrivals;

    ClassicGroupWalk(Session s, long seed) {
        super(s, seed);
        topic = Topics.create(s, "t", 2);
        group = group(s, "g");
        move(3, this::arrive);
        move(2, this::leave);
        move(1, this::restart);
        move(1, this::changeMetadata);
        move(20, this::probe);
    }

    private void arrive() {
        if (members.size() == MOST_MEMBERS) {
            return;
        }
        String name = "m" + ++arrivals;
        ClassicMember member = new ClassicMember(s, group, name).asInstance(oneIn(3) ? name : null).obtainId();
        members.add(member);
        rebalance(member);
    }

    /** Kafka picks a new leader in hash order, so the leader only leaves when that is no choice. */
    private void leave() {
        if (members.isEmpty()) {
            return;
        }
        ClassicMember member = members.remove(members.size() <= 2 ? below(members.size()) : 1 + below(members.size() - 1));
        departed.add(member);
        check("leave", member.leave());
        if (!members.isEmpty()) {
            rebalance(members.get(0));
        }
    }

    private void restart() {
        List<ClassicMember> fixed = members.stream().filter(ClassicMember::isStatic).toList();
        if (!fixed.isEmpty()) {
            ClassicMember member = pick(fixed);
            Request stale = member.heartbeat();
            member.joined(check("restart", since(5, member.join().with("memberId: ''"))));
            check("sync after the restart", member.sync());
            check("heartbeat from before the restart", stale);
        }
    }

    private void changeMetadata() {
        if (!members.isEmpty()) {
            rebalance(pick(members).offering("first", "extra " + ++arrivals));
        }
    }

    private Session.Pending join(ClassicMember member) {
        return s.start(since(member.isStatic() ? 5 : 0, member.join()));
    }

    private void rebalance(ClassicMember first) {
        Map<ClassicMember, Session.Pending> joins = new LinkedHashMap<>();
        joins.put(first, join(first));
        if (members.size() > 1) {
            awaitState(s, group, "PreparingRebalance", members.size());
            probeSome();
        }
        members.forEach(member -> joins.computeIfAbsent(member, this::join));
        joins.forEach((member, join) -> member.joined(join.check(label("join"))));
        if (members.size() == 1) {
            Groups.awaitFirstJoin(s, group);
        }
        probeSome();
        check("assign", members.get(0).assign(members.stream().filter(member -> !oneIn(6)).toArray(ClassicMember[]::new)));
        members.stream().skip(1).forEach(member -> check("sync", member.sync()));
    }

    private void probeSome() {
        for (int count = below(3); count > 0; count--) {
            probe();
        }
    }

    /** A request that never blocks and starts no rebalance. */
    private void probe() {
        List<ClassicMember> senders = oneIn(5) || members.isEmpty() ? departed : members;
        if (!senders.isEmpty() && !oneIn(3)) {
            ClassicMember member = pick(senders);
            int generation = member.generation - (oneIn(5) ? 1 : 0);
            if (oneIn(2)) {
                check("heartbeat", member.heartbeat().with("generationId: ?", generation));
            } else {
                check("commit", member.commit(topic, below(2), below(100)).with("generationIdOrMemberEpoch: ?", generation));
            }
            return;
        }
        switch (below(6)) {
            case 0 -> check("commit from outside", commit(group, topic, below(2), below(100)));
            case 1 -> check("offsets", fetchOffsets(group, topic, 0, 1));
            case 2 -> check("delete an offset", deleteOffset(group, topic, below(2)));
            case 3 -> check("delete the group", deleteGroups(group));
            case 4 -> check("list", Groups.list(s));
            default -> check("describe", Groups.describe(group));
        }
    }

    @Override
    protected void conclude() {
        check("final state", Groups.describe(group));
        check("all offsets", since(2, fetchAllOffsets(group)));
    }
}
