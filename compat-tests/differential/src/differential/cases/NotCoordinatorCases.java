package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.deleteGroups;
import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.findCoordinator;
import static differential.fixtures.Groups.group;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_OFFSETS_TO_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_PARTITIONS_TO_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_TRANSACTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.END_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.FIND_COORDINATOR;
import static org.apache.kafka.common.protocol.ApiKeys.HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.INIT_PRODUCER_ID;
import static org.apache.kafka.common.protocol.ApiKeys.JOIN_GROUP;
import static org.apache.kafka.common.protocol.ApiKeys.LEAVE_GROUP;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_TRANSACTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_DELETE;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE;
import static org.apache.kafka.common.protocol.ApiKeys.SYNC_GROUP;
import static org.apache.kafka.common.protocol.ApiKeys.TXN_OFFSET_COMMIT;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Producer;
import differential.fixtures.StreamsMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.apache.kafka.common.protocol.ApiKeys;

/** Requests for a group or a transactional id that are sent to the two nodes that do not coordinate it. */
final class NotCoordinatorCases {
    static final List<Case> ALL = List.of(
            Case.of("not-coordinator/find-coordinator", FIND_COORDINATOR, NotCoordinatorCases::findFromEachNode),
            classic("join-group", JOIN_GROUP, (member, t) -> member.join()),
            classic("sync-group", SYNC_GROUP, (member, t) -> member.sync()),
            classic("heartbeat", HEARTBEAT, (member, t) -> member.heartbeat()),
            classic("leave-group", LEAVE_GROUP, (member, t) -> member.leave()),
            classic("offset-commit", OFFSET_COMMIT, (member, t) -> member.commit(t, 0, 1)),
            classic("offset-fetch", OFFSET_FETCH, (member, t) -> fetchOffsets(member.group, t, 0)),
            classic("offset-delete", OFFSET_DELETE, (member, t) -> deleteOffset(member.group, t, 0)),
            classic("describe-groups", DESCRIBE_GROUPS, (member, t) -> Groups.describe(member.group)),
            classic("delete-groups", DELETE_GROUPS, (member, t) -> deleteGroups(member.group)),
            Case.of("not-coordinator/list-groups", LIST_GROUPS, NotCoordinatorCases::listGroups),
            consumer("consumer-group-heartbeat", CONSUMER_GROUP_HEARTBEAT, ConsumerMember::heartbeat),
            consumer("consumer-group-describe", CONSUMER_GROUP_DESCRIBE, ConsumerMember::describe),
            streams("streams-group-heartbeat", STREAMS_GROUP_HEARTBEAT, StreamsMember::heartbeat),
            streams("streams-group-describe", STREAMS_GROUP_DESCRIBE, StreamsMember::describe),
            streams("streams-topology-description", STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE, StreamsMember::sendDescription),
            transactional("init-producer-id", INIT_PRODUCER_ID, (s, p, t) -> Producer.init(p.transactionalId)),
            transactional("add-partitions", ADD_PARTITIONS_TO_TXN, (s, p, t) -> p.addPartitions(t, 0)),
            transactional("add-offsets", ADD_OFFSETS_TO_TXN, (s, p, t) -> p.addOffsets(group(s, "g"))),
            transactional("txn-offset-commit", TXN_OFFSET_COMMIT, NotCoordinatorCases::commitInTransaction),
            transactional("end-txn", END_TXN, (s, p, t) -> p.end(true)),
            transactional("describe-transactions", DESCRIBE_TRANSACTIONS, (s, p, t) -> p.describe()),
            transactional("list-transactions", LIST_TRANSACTIONS, (s, p, t) ->
                    request(LIST_TRANSACTIONS, "").comparing(s.ownEntries("/transactionStates", "transactionalId"))));

    private interface TransactionalRequest {
        Request of(Session s, Producer producer, Topic topic);
    }

    private NotCoordinatorCases() {}

    private static void findFromEachNode(Session s) {
        for (int node : s.runningNodes()) {
            s.check("a group, from node " + node, findCoordinator(0, s.name("g")).to(node));
            if (s.version() >= 1) {
                s.check("a transactional id, from node " + node, findCoordinator(1, s.name("x")).to(node));
            }
        }
    }

    private static Case classic(String name, ApiKeys api, BiFunction<ClassicMember, Topic, Request> requestFor) {
        return Case.of("not-coordinator/" + name, api, s -> {
            ClassicMember member = new ClassicMember(s, group(s, "g"), "a");
            form(member);
            checkOnOtherNodes(s, requestFor.apply(member, Topics.create(s, "t", 1)));
            s.check("the group is unchanged", member.heartbeat());
        });
    }

    private static void listGroups(Session s) {
        form(new ClassicMember(s, group(s, "g"), "a"));
        checkOnOtherNodes(s, Groups.list(s));
    }

    private static Case consumer(String name, ApiKeys api, Function<ConsumerMember, Request> requestFor) {
        return Case.of("not-coordinator/" + name, api, s -> {
            ConsumerMember member = new ConsumerMember(s, group(s, "g"), "a");
            member.setUp(member.join(Topics.create(s, "t", 1)));
            checkOnOtherNodes(s, requestFor.apply(member));
        });
    }

    private static Case streams(String name, ApiKeys api, Function<StreamsMember, Request> requestFor) {
        return Case.of("not-coordinator/" + name, api, s -> {
            StreamsMember member = new StreamsMember(s, group(s, "g"), "a");
            member.setUp(member.join(Topics.create(s, "t", 1)));
            checkOnOtherNodes(s, requestFor.apply(member));
        });
    }

    private static Case transactional(String name, ApiKeys api, TransactionalRequest requestFor) {
        return Case.of("not-coordinator/" + name, api, s -> {
            Topic t = Topics.create(s, "t", 1);
            Producer producer = new Producer(s, "x");
            producer.write(t, 0, 0, 1);
            checkOnOtherNodes(s, requestFor.of(s, producer, t));
            producer.checkEnd("the transaction still commits", true);
        });
    }

    private static Request commitInTransaction(Session s, Producer producer, Topic topic) {
        String group = group(s, "g");
        s.setUp(producer.addOffsets(group));
        return producer.commitOffset(group, topic, 0, 1);
    }

    private static void checkOnOtherNodes(Session s, Request request) {
        for (int node : s.runningNodes()) {
            if (node != s.cluster().destinationOf(request)) {
                s.check("to node " + node, request.to(node));
            }
        }
    }
}
