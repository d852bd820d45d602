package differential.cases;

import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.group;
import static differential.wire.Answers.without;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** What a consumer group is assigned as subscriptions, topics and assignors change. */
final class SubscriptionCases {
    static final List<Case> ALL = Stream.of(
                    Case.of("subscription/topics-change", CONSUMER_GROUP_HEARTBEAT, SubscriptionCases::topicsChange),
                    Case.of("subscription/range", CONSUMER_GROUP_HEARTBEAT, SubscriptionCases::range),
                    Case.of("subscription/uniform", CONSUMER_GROUP_HEARTBEAT, SubscriptionCases::uniform),
                    Case.of("subscription/regex", CONSUMER_GROUP_HEARTBEAT, SubscriptionCases::regex),
                    Case.of("subscription/regex-new-topic", CONSUMER_GROUP_HEARTBEAT, SubscriptionCases::regexNewTopic),
                    Case.of("subscription/regex-syntax", CONSUMER_GROUP_HEARTBEAT, SubscriptionCases::regexSyntax))
            .map(subject -> subject.since(1))
            .toList();

    /** Kafka resolves an expression in the background, so the number of epochs that it takes varies. */
    private static final Consumer<JsonNode> WITHOUT_EPOCHS = without("groupEpoch", "assignmentEpoch", "memberEpoch");

    private SubscriptionCases() {}

    private static void topicsChange(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.check("one topic does not exist yet", a.join(t).with("subscribedTopicNames: [?, ?]", t, s.name("u")));
        Topic u = Topics.create(s, "u", 1);
        a.checkOnceOwning(2, "it is created");
        s.setUp(Topics.createPartitions(t, 3));
        a.checkOnceOwning(4, "partitions are added");
        Topics.delete(s, u);
        a.checkOnceOwning(3, "a topic is deleted");
        a.check("released", a.acknowledge());
        a.check("unsubscribe", a.heartbeat().with("subscribedTopicNames: []"));
        a.check("released all", a.acknowledge());
        s.check("result", a.describe());
    }

    private static void range(Session s) {
        Topic t = Topics.create(s, "t", 5);
        Topic u = Topics.create(s, "u", 2);
        String g = group(s, "g");
        List<ConsumerMember> members = Stream.of("c", "a", "b").map(name -> new ConsumerMember(s, g, name)).toList();
        members.forEach(member -> member.setUp(member.join(t, u)));
        s.check("same topics, by member id", ConsumerMember.converge(members));
        members.get(1).setUp(members.get(1).heartbeat().with("subscribedTopicNames: [?]", t));
        s.check("different topics", ConsumerMember.converge(members));
        ConsumerMember fixed = new ConsumerMember(s, g, "z");
        fixed.setUp(fixed.join(t, u).with("instanceId: 'one'"));
        s.check("with a static member", ConsumerMember.converge(Stream.concat(members.stream(), Stream.of(fixed)).toList()));
    }

    /** Which partitions the uniform assignor picks is its own affair; how many is not. */
    private static void uniform(Session s) {
        Topic t = Topics.create(s, "t", 5);
        Topic u = Topics.create(s, "u", 1);
        String g = group(s, "g");
        List<ConsumerMember> members = new ArrayList<>();
        for (String name : List.of("a", "b", "c")) {
            ConsumerMember member = new ConsumerMember(s, g, name);
            member.setUp(member.join(t, u).with("serverAssignor: null"));
            members.add(member);
            s.check(name + " joined", ConsumerMember.converge(members).comparing(SubscriptionCases::countPartitions));
        }
        members.get(0).setUp(members.get(0).heartbeat().with("serverAssignor: 'range'"));
        s.check("one member names an assignor", ConsumerMember.converge(members));
    }

    private static void countPartitions(JsonNode description) {
        for (JsonNode member : description.at("/groups/0/members")) {
            for (String field : List.of("assignment", "targetAssignment")) {
                ((ObjectNode) member).put(field, ConsumerMember.size(member.get(field)));
            }
        }
    }

    private static Request matching(Request heartbeat, String regex) {
        return heartbeat.with("subscribedTopicRegex: ?", regex);
    }

    private static void checkOnceOwning(Session s, ConsumerMember member, int partitions, String label) {
        member.awaitOwning(partitions);
        s.check(label, ConsumerMember.converge(List.of(member)).comparing(WITHOUT_EPOCHS));
    }

    private static void regex(Session s) {
        Topic first = Topics.create(s, "in-1", 2);
        Topics.create(s, "in-2", 1);
        Topics.create(s, "in-2-and-more", 1);
        Topic named = Topics.create(s, "named", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(matching(a.join().with("subscribedTopicNames: null"), s.name("in-\\d")));
        checkOnceOwning(s, a, 3, "matches whole names");
        s.check("a matched topic counts as subscribed", deleteOffset(a.group, first, 0));
        a.setUp(a.heartbeat().with("subscribedTopicNames: [?, ?]", named, first));
        checkOnceOwning(s, a, 4, "names as well");
        a.setUp(matching(a.heartbeat(), ""));
        checkOnceOwning(s, a, 3, "the empty expression removes it");
    }

    /** Kafka resolves a group's expressions at most once in ten seconds. */
    private static void regexNewTopic(Session s) {
        Topics.create(s, "in-1", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(matching(a.join(), s.name("in-.*")));
        a.awaitOwning(1);
        Topics.create(s, "in-2", 2);
        checkOnceOwning(s, a, 3, "a matching topic is created");
    }

    private static void regexSyntax(Session s) {
        for (String regex : List.of("(", "[a", "a**", "a{2,1}", "a{1001}", "(a)\\1", "(?=a)a", "(?i)a", "[[:alpha:]]+",
                "\\pL", "(?P<name>a)", "\\Qa.b\\E", "a{", "a{,2}")) {
            ConsumerMember a = new ConsumerMember(s, group(s, s.freshName("g")), "a");
            s.check(regex, matching(a.join(), s.name(regex)).comparing(WITHOUT_EPOCHS));
        }
    }
}
