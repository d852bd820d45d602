package differential.random;

import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.group;

import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** Members of a consumer group join, resubscribe, reconcile at their own pace, lose answers and leave. */
final class ConsumerGroupWalk extends Walk {
    private final List<Topic> topics;
    private final String group;
    private final List<ConsumerMember> members;
    private final Set<ConsumerMember> joined = new HashSet<>();

    ConsumerGroupWalk(Session s, long seed) {
        super(s, seed);
        topics = List.of(Topics.create(s, "t", 2 + below(4)), Topics.create(s, "u", 1 + below(3)));
        group = group(s, "g");
        members = Stream.of("a", "b", "c", "d").map(name -> new ConsumerMember(s, group, name)).toList();
        move(10, asMember(member -> send("acknowledge", member, member.acknowledge())));
        move(4, asMember(member -> send("heartbeat", member, member.heartbeat())));
        move(2, asMember(member -> check("acknowledge, and lose the answer", member.acknowledge())));
        move(2, asMember(member -> send("resubscribe", member,
                member.heartbeat().with("subscribedTopicNames: ?", List.of(subscription())))));
        move(1, asMember(this::join));
        move(2, asMember(this::leave));
        move(3, asMember(this::commitOffset));
        move(1, asMember(member -> check("offsets", since(9, member.fetchOffsets(member.epoch - below(2))))));
        move(3, () -> check("describe", ConsumerMember.describeGroups(group)));
        move(1, () -> check("list", Groups.list(s)));
        move(1, () -> check("delete an offset", deleteOffset(group, pick(topics), 0)));
    }

    /** A move by any member, which joins instead if it is not in the group. */
    private Runnable asMember(Consumer<ConsumerMember> move) {
        return () -> {
            ConsumerMember member = pick(members);
            if (joined.contains(member)) {
                move.accept(member);
            } else {
                join(member);
            }
        };
    }

    private Topic[] subscription() {
        return oneIn(3) ? new Topic[] {pick(topics)} : topics.toArray(Topic[]::new);
    }

    private void send(String what, ConsumerMember member, Request heartbeat) {
        if (member.check(label(member.id + ": " + what), since(0, heartbeat))) {
            joined.add(member);
        } else {
            joined.remove(member);
        }
    }

    private void join(ConsumerMember member) {
        send("join", member, member.join(subscription()));
    }

    private void leave(ConsumerMember member) {
        send("leave", member, member.leave());
        joined.remove(member);
    }

    private void commitOffset(ConsumerMember member) {
        Request commit = member.commit(pick(topics), 0, below(100));
        check(member.id + ": commit", since(9, commit.with("generationIdOrMemberEpoch: ?", member.epoch - below(2))));
    }

    @Override
    protected void conclude() {
        members.forEach(this::join);
        check("converged", ConsumerMember.converge(members));
        check("all offsets", since(2, fetchAllOffsets(group)));
    }
}
