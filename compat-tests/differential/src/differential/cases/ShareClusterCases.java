package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.alterOffset;
import static differential.fixtures.ShareGroups.deleteOffsets;
import static differential.fixtures.ShareGroups.describeAllOffsets;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.REJECT;
import static differential.fixtures.ShareSession.RELEASE;
import static differential.fixtures.ShareSession.range;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_GROUP_HEARTBEAT;

import differential.fixtures.Batch;
import differential.fixtures.Partitions;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareMember;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Cluster;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.Function;
import org.apache.kafka.common.protocol.ApiKeys;

/** Share groups on three nodes: requests that reach the wrong node, and a partition that changes its leader. */
final class ShareClusterCases {
    static final List<Case> ALL = List.of(
            notCoordinator("share-group-heartbeat", SHARE_GROUP_HEARTBEAT, a -> a.member.heartbeat()),
            notCoordinator("share-group-describe", SHARE_GROUP_DESCRIBE, a -> a.member.describe()),
            notCoordinator("alter-share-group-offsets", ALTER_SHARE_GROUP_OFFSETS, a -> alterOffset(a.member.group, a.topic, 0, 0)),
            notCoordinator("delete-share-group-offsets", DELETE_SHARE_GROUP_OFFSETS, a -> deleteOffsets(a.member.group, a.topic)),
            notCoordinator("describe-share-group-offsets", DESCRIBE_SHARE_GROUP_OFFSETS, a -> describeAllOffsets(a.member.group)),
            Case.of("not-leader/share-fetch", SHARE_FETCH, ShareClusterCases::notLeader),
            Case.of("leadership/share-state", SHARE_FETCH, ShareClusterCases::newLeader).since(2));

    private ShareClusterCases() {}

    private static Case notCoordinator(String name, ApiKeys api, Function<ShareSession, Request> requestFor) {
        return Case.of("not-coordinator/" + name, api, s -> {
            Request request = requestFor.apply(ShareSession.joining(s, ShareGroups.group(s, "g"), "a", Topics.create(s, "t", 1)));
            for (int node : s.runningNodes()) {
                if (node != Cluster.GROUP_COORDINATOR) {
                    s.check("to node " + node, request.to(node));
                }
            }
        });
    }

    private static void notLeader(Session s) {
        Topic t = Topics.createOn(s, "t", List.of(1, 2));
        ShareMember a = ShareMember.joined(s, ShareGroups.group(s, "g"), "a", 1, t);
        new ShareSession(s, a, t, 2).checkDelivery("to a follower");
        new ShareSession(s, a, t, 3).checkDelivery("to a node without a replica");
    }

    private static void newLeader(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t);
        append(s, t, 0, Batch.of(4));
        a.awaitDelivery();
        a.setUp(a.acknowledge(range(0, 2, RELEASE, ACCEPT, REJECT)));
        s.setUp(Partitions.reassign(Partitions.moves(t, Partitions.move(0, 3, 1, 2))));
        // The wait below is the check, since an election of all partitions by another case may come first.
        s.ask(Partitions.elect(Partitions.PREFERRED, Partitions.partitions(t, 0)));
        Partitions.awaitLeaderAndIsr(s, t, 3, 1, 2, 3);
        a.checkDelivery("fetching from the old leader");
        new ShareSession(s, a.member, t, 3).checkDelivery("the new leader knows all but the acquisitions");
    }
}
