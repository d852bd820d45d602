package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Acl.onTransaction;
import static differential.fixtures.Groups.findCoordinator;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.acl.AclOperation.DELETE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.FIND_COORDINATOR;
import static org.apache.kafka.common.protocol.ApiKeys.HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.JOIN_GROUP;
import static org.apache.kafka.common.protocol.ApiKeys.LEAVE_GROUP;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_DELETE;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.SYNC_GROUP;

import differential.fixtures.Acl;
import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.stream.Stream;
import org.apache.kafka.common.acl.AclOperation;

/** The group coordinator's APIs. */
final class GroupRows {
    static final List<Case> ALL = List.of(
            row(FIND_COORDINATOR, GroupRows::finding),
            row(JOIN_GROUP, s -> asMember(new ClassicMember(s, group(s, "g"), "a").obtainId(), ClassicMember::join)),
            row(SYNC_GROUP, s -> asMember(member(s, "g"), ClassicMember::sync)),
            row(HEARTBEAT, s -> asMember(member(s, "g"), ClassicMember::heartbeat)),
            row(LEAVE_GROUP, s -> asMember(member(s, "g"), ClassicMember::leave)),
            row(DESCRIBE_GROUPS, GroupRows::describing),
            row(LIST_GROUPS, GroupRows::listing),
            row(DELETE_GROUPS, GroupRows::deleting),
            row(OFFSET_COMMIT, s -> onOffsets(s, READ, (g, topic) -> Groups.commit(g, topic, 0, 5))),
            row(OFFSET_DELETE, s -> onOffsets(s, DELETE, (g, topic) -> Groups.deleteOffset(g, topic, 0))),
            row(OFFSET_FETCH, GroupRows::fetchingOffsets),
            row(CONSUMER_GROUP_HEARTBEAT, GroupRows::subscribing),
            row(CONSUMER_GROUP_DESCRIBE, GroupRows::describingConsumers));

    private static final String OPERATIONS = "includeAuthorizedOperations: true";

    private GroupRows() {}

    private static ClassicMember member(Session s, String group) {
        ClassicMember member = new ClassicMember(s, group(s, group), "a");
        ClassicMember.form(member);
        return member;
    }

    private static String committed(Session s, String name, Topic... topics) {
        String g = group(s, name);
        Stream.of(topics).forEach(topic -> s.setUp(Groups.commit(g, topic, 0, 1)));
        return g;
    }

    private static Row finding(Session s) {
        String g = group(s, "g");
        String x = Producer.transactionalId(s, "x");
        return new Row(findCoordinator(0, g), onGroup(DESCRIBE, g))
                .alsoIf(s.version() >= 1, "transaction, with a group of that name", findCoordinator(1, x), onGroup(DESCRIBE, x))
                .alsoIf(s.version() >= 1, "transaction, authorized", findCoordinator(1, x), onTransaction(DESCRIBE, x))
                .alsoIf(s.version() >= 4, "one group of two", findCoordinator(0, s.name("other"), g), onGroup(DESCRIBE, g));
    }

    private static Row asMember(ClassicMember member, Function<ClassicMember, Request> action) {
        Request request = action.apply(member);
        return new Row(request, onGroup(READ, member.group)).also("empty group id, no ACLs", request.with("groupId: ''"));
    }

    private static Row describing(Session s) {
        String g = member(s, "g").group;
        Request two = Groups.describe(g, s.name("unknown")).with(OPERATIONS);
        return new Row(Groups.describe(g), onGroup(DESCRIBE, g))
                .also("one group of two, with operations", two, onGroup(READ, g))
                .also("both groups, with operations", two, onGroup(AclOperation.ALL, s.name("")).prefixed());
    }

    private static Row listing(Session s) {
        String g = member(s, "g").group;
        member(s, "other");
        return new Row(Groups.list(s), onGroup(DESCRIBE, g))
                .also("Describe on the cluster instead", Groups.list(s), onCluster(DESCRIBE))
                .also("Describe on the cluster, denied on a group", Groups.list(s), onCluster(DESCRIBE), onGroup(DESCRIBE, g).denied());
    }

    private static Row deleting(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = committed(s, "g", t);
        String h = committed(s, "h", t);
        return new Row(Groups.deleteGroups(g), onGroup(DELETE, g))
                .also("one group of two", Groups.deleteGroups(s.name("unknown"), h), onGroup(DELETE, h));
    }

    private static Row onOffsets(Session s, AclOperation operation, BiFunction<String, Topic, Request> on) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        Topic missing = Topics.missing(s);
        String g = committed(s, "g", t, other);
        Acl group = onGroup(operation, g);
        return new Row(on.apply(g, t), group, onTopic(READ, t))
                .also("one topic of two", on.apply(g, other).and(on.apply(g, t)), group, onTopic(READ, t))
                .also("missing topic, only the group", on.apply(g, missing), group)
                .also("missing topic, authorized", on.apply(g, missing), group, onTopic(READ, missing))
                .also("what is left", Groups.fetchAllOffsets(g), group, onTopic(DESCRIBE, "*"));
    }

    private static Row fetchingOffsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        String g = committed(s, "g", t, other);
        Acl[] needs = {onGroup(DESCRIBE, g), onTopic(DESCRIBE, t)};
        Request one = Groups.fetchOffsets(g, t, 0);
        Request three = Groups.fetchOffsets(g,
                Stream.of(other, t, Topics.missing(s)).map(topic -> Fields.of("name: ?, partitionIndexes: [0]", topic)).toList());
        return new Row(one, needs)
                .also("one topic of three", three, needs)
                .alsoIf(s.version() >= 2, "all topics", Groups.fetchAllOffsets(g), needs)
                .alsoIf(s.version() >= 2, "all topics, no ACLs", Groups.fetchAllOffsets(g))
                .alsoIf(s.version() >= 8, "one group of two", Groups.fetchOffsets(s.name("unknown"), t, 0).and(one), needs);
    }

    private static Row subscribing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        Acl[] needs = {onGroup(READ, g), onTopic(DESCRIBE, t)};
        ConsumerMember b = new ConsumerMember(s, g, "b");
        return new Row(new ConsumerMember(s, g, "a").join(t), needs)
                .also("one topic of two", b.join(t, Topics.missing(s)), needs)
                .also("malformed, no ACLs", b.join(t).with("rebalanceTimeoutMs: -1"))
                .also("malformed, only the group", b.join(t).with("rebalanceTimeoutMs: -1"), onGroup(READ, g))
                .also("leaving, only the group", new ConsumerMember(s, g, "a").leave(), onGroup(READ, g));
    }

    private static Row describingConsumers(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(a.join(t, Topics.missing(s)));
        a.awaitOwning(1);
        Request two = ConsumerMember.describeGroups(a.group, s.name("unknown")).with(OPERATIONS);
        return new Row(ConsumerMember.converge(List.of(a)), onGroup(DESCRIBE, a.group), onTopic(DESCRIBE, t))
                .also("one group of two, with operations", two, onGroup(READ, a.group), onTopic(READ, t))
                .also("only the group, with operations", two, onGroup(READ, a.group));
    }
}
