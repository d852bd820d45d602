package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Groups.group;
import static differential.fixtures.StreamsMember.describeGroups;
import static differential.fixtures.Subtopology.reading;
import static org.apache.kafka.common.acl.AclOperation.CREATE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE;

import differential.fixtures.Acl;
import differential.fixtures.StreamsMember;
import differential.fixtures.Topics;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import differential.wire.User;
import java.util.List;

/** The APIs of streams groups, and the rights with which the broker creates a topology's internal topics. */
final class StreamsRows {
    static final List<Case> ALL = List.of(
            row(STREAMS_GROUP_HEARTBEAT, StreamsRows::joining),
            row(STREAMS_GROUP_DESCRIBE, StreamsRows::describing),
            row(STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE, StreamsRows::sendingDescription),
            Case.of("access/streams-internal-topics", STREAMS_GROUP_HEARTBEAT, StreamsRows::creatingTopics).since(1));

    private StreamsRows() {}

    private static Row joining(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String hidden = s.name("hidden");
        String g = group(s, "g");
        Acl[] needs = {onGroup(READ, g), onTopic(DESCRIBE, t)};
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        return new Row(a.join(t), needs)
                .also("one source topic of two", b.join(reading("0", t, hidden)), needs)
                .also("not the changelog", b.join(reading("0", t).logging(hidden)), needs)
                .also("not the repartition sink", b.join(reading("0", t).writing(hidden)), needs)
                .also("not the repartition source", b.join(reading("0", t).readingRepartitioned(hidden, 1)), needs)
                .also("an invalid topic name, only the group", b.join(reading("0", t, "not valid")), onGroup(READ, g))
                .also("malformed, no ACLs", b.join(t).with("rebalanceTimeoutMs: -1"))
                .also("malformed, only the group", b.join(t).with("rebalanceTimeoutMs: -1"), onGroup(READ, g))
                .also("malformed, authorized", b.join(t).with("rebalanceTimeoutMs: -1"), needs)
                .also("a heartbeat, only the group", a.heartbeat().with("memberEpoch: 2"), onGroup(READ, g))
                .also("leaving, only the group", a.leave(), onGroup(READ, g));
    }

    private static Row describing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String changelog = s.name("changelog");
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        // The missing source topic keeps the broker from creating the changelog.
        a.setUp(a.join(reading("0", t, Topics.missing(s)).logging(changelog)));
        Acl topics = onTopic(DESCRIBE, s.name("")).prefixed();
        Request two = describeGroups(a.group, s.name("unknown")).with("includeAuthorizedOperations: true, includeTopologyDescription: true");
        return new Row(a.describe(), onGroup(DESCRIBE, a.group), topics)
                .also("not the changelog", a.describe(), onGroup(DESCRIBE, a.group), topics, onTopic(DESCRIBE, changelog).denied())
                .also("one group of two, with operations", two, onGroup(READ, a.group), topics)
                .also("only the group, with operations", two, onGroup(READ, a.group));
    }

    private static Row sendingDescription(Session s) {
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.setUp(a.join(Topics.create(s, "t", 1)));
        return new Row(a.sendDescription(), onGroup(READ, a.group));
    }

    private static void creatingTopics(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String first = s.name("first");
        String second = s.name("second");
        String third = s.name("third");
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        Acl groups = onGroup(READ, s.name("")).prefixed();
        Acl topics = onTopic(DESCRIBE, s.name("")).prefixed();
        Users users = new Users(s);
        User mayCreateOne = users.with(List.of(groups, topics, onTopic(CREATE, first)));
        User mayCreateBoth = users.with(List.of(groups, topics, onTopic(CREATE, first), onTopic(CREATE, second)));
        User mayCreateAny = users.with(List.of(groups, topics, onCluster(CREATE)));
        users.create();

        a.check("Create on one topic of two", a.join(reading("0", t).logging(first).logging(second)).by(mayCreateOne));
        Topics.settle(s);
        s.check("neither is created", Topics.metadata(first, second));
        a.check("Create on both", a.heartbeat().by(mayCreateBoth));
        s.checkOnce(Answers::succeeded, "both are created", Topics.metadata(first, second).comparing(Answers.without("partitions")));

        StreamsMember b = new StreamsMember(s, s.name("h"), "b");
        b.check("Create on the cluster", b.join(reading("0", t).logging(third)).by(mayCreateAny));
        s.checkOnce(Answers::succeeded, "created", Topics.metadata(third).comparing(Answers.without("partitions")));
    }
}
