package differential.cases;

import static differential.fixtures.Configs.APPEND;
import static differential.fixtures.Configs.BROKER;
import static differential.fixtures.Configs.DELETE;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.TOPIC;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Partitions.PREFERRED;
import static differential.fixtures.Partitions.UNCLEAN;
import static differential.fixtures.Partitions.cancel;
import static differential.fixtures.Partitions.elect;
import static differential.fixtures.Partitions.electAll;
import static differential.fixtures.Partitions.move;
import static differential.fixtures.Partitions.moves;
import static differential.fixtures.Partitions.partitions;
import static differential.fixtures.Partitions.reassign;
import static differential.fixtures.Topics.metadata;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_PARTITION_REASSIGNMENTS;
import static org.apache.kafka.common.protocol.ApiKeys.ELECT_LEADERS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_PARTITION_REASSIGNMENTS;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Configs;
import differential.fixtures.Partitions;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;
import java.util.function.Consumer;

/** Leader elections and reassignments that move nothing, and the throttle settings. LeadershipCases has those that move a partition. */
final class ReplicaCases {
    static final List<Case> ALL = List.of(
            Case.of("elect-leaders/preferred", ELECT_LEADERS, s -> elections(s, PREFERRED)),
            Case.of("elect-leaders/unclean", ELECT_LEADERS, s -> elections(s, UNCLEAN)).since(1),
            Case.of("elect-leaders/unknown-type", ELECT_LEADERS, ReplicaCases::unknownElectionType).since(1),
            Case.of("alter-reassignments/in-place", ALTER_PARTITION_REASSIGNMENTS, ReplicaCases::inPlace),
            Case.of("alter-reassignments/errors", ALTER_PARTITION_REASSIGNMENTS, ReplicaCases::reassignmentErrors),
            Case.of("alter-reassignments/fixed-factor", ALTER_PARTITION_REASSIGNMENTS, ReplicaCases::fixedFactor).since(1),
            Case.of("list-reassignments/none", LIST_PARTITION_REASSIGNMENTS, ReplicaCases::listReassignments),
            Case.of("throttled-rate/values", INCREMENTAL_ALTER_CONFIGS, ReplicaCases::rateValues).since(1),
            Case.of("throttled-rate/levels", INCREMENTAL_ALTER_CONFIGS, ReplicaCases::rateLevels).since(1).as(Case.Kind.EXCLUSIVE));

    private static final String LEADER_RATE = "leader.replication.throttled.rate";
    private static final String FOLLOWER_RATE = "follower.replication.throttled.rate";

    private ReplicaCases() {}

    private static void elections(Session s, int type) {
        Topic t = Topics.create(s, "t", 2);
        s.check("all partitions", electAll(type).comparing(onlyResultsOf(t)));
        s.check("no topics", elect(type));
        s.check("no partitions", elect(type, partitions(t)));
        s.check("already led", elect(type, partitions(t, 1, 0)));
        s.check("unknown partitions", elect(type, partitions(t, 7, 0, -1)));
        s.check("unknown and known topics", elect(type, partitions(t, 0), partitions(Topics.missing(s), 1, 0)));
        s.check("unknown topic, no partitions", elect(type, partitions(Topics.missing(s))));
        s.check("illegal topic", elect(type, partitions("a b", 0)));
        s.check("a partition twice", elect(type, partitions(t, 0, 0)));
        s.check("a topic twice", elect(type, partitions(t, 1), partitions(t, 0)));
        Topics.settle(s);
        s.check("nothing changed", metadata(t.name()));
    }

    private static void unknownElectionType(Session s) {
        Topic t = Topics.create(s, "t", 2);
        s.check("named partitions", elect(9, partitions(t, 1, 0), partitions(Topics.missing(s), 0)));
        s.check("no topics", elect(9));
        s.check("all partitions", electAll(9).comparing(onlyResultsOf(t)));
    }

    /** An election of all partitions also reports on the topics of other cases, in hash order. */
    private static Consumer<JsonNode> onlyResultsOf(Topic topic) {
        return answer -> {
            for (var results = answer.get("replicaElectionResults").iterator(); results.hasNext(); ) {
                if (!results.next().get("topic").asText().equals(topic.name())) {
                    results.remove();
                }
            }
        };
    }

    private static void inPlace(Session s) {
        List<Integer> current = Topics.usualReplicas(s);
        Topic t = Topics.create(s, "t", 2);
        s.check("the current replicas", reassign(moves(t, move(1, current), move(0, current))));
        s.check("no topics", reassign());
        s.check("no partitions", reassign(moves(t)));
        s.check("a partition twice", reassign(moves(t, move(0, current), move(0, current))));
        s.check("a topic twice", reassign(moves(t, move(1, current)), moves(t, move(0, current))));
        checkUnchanged(s, t);
    }

    private static void reassignmentErrors(Session s) {
        List<Integer> current = Topics.usualReplicas(s);
        int unknown = s.cluster().nodes().size() + 1;
        Topic t = Topics.create(s, "t", 2);
        Topic missing = Topics.missing(s);
        s.check("unknown broker", reassign(moves(t, move(0, unknown))));
        s.check("known and unknown brokers", reassign(moves(t, move(0, 1, unknown))));
        s.check("negative broker", reassign(moves(t, move(0, -1))));
        s.check("a broker twice", reassign(moves(t, move(0, 1, 1))));
        s.check("no replicas", reassign(moves(t, move(0))));
        s.check("nothing to cancel", reassign(moves(t, cancel(0))));
        s.check("unknown partitions", reassign(moves(t, move(7, 1), move(-1, 1), cancel(8), move(9, unknown))));
        s.check("unknown topic", reassign(moves(missing, move(0, current), cancel(1), move(2))));
        s.check("unknown topic, no partitions", reassign(moves(missing)));
        s.check("illegal topic", reassign(moves("a b", move(0, current))));
        s.check("good and bad", reassign(moves(t, move(1, unknown), move(0, current)), moves(missing, move(0, current))));
        checkUnchanged(s, t);
    }

    private static void fixedFactor(Session s) {
        List<Integer> current = Topics.usualReplicas(s);
        int unknown = s.cluster().nodes().size() + 1;
        Topic t = Topics.create(s, "t", 1);
        String fixed = "allowReplicationFactorChange: false";
        s.check("the current replicas", reassign(moves(t, move(0, current))).with(fixed));
        s.check("an unknown broker instead", reassign(moves(t, move(0, unknown))).with(fixed));
        s.check("an unknown broker more", reassign(moves(t, move(0, 1, unknown))).with(fixed));
        s.check("a broker twice", reassign(moves(t, move(0, 1, 1))).with(fixed));
        s.check("no replicas", reassign(moves(t, move(0))).with(fixed));
        s.check("nothing to cancel", reassign(moves(t, cancel(0))).with(fixed));
        s.check("no topics", reassign().with(fixed));
    }

    private static void checkUnchanged(Session s, Topic t) {
        Topics.settle(s);
        s.check("none in progress", Partitions.listReassignments(t, 0, 1));
        s.check("nothing changed", metadata(t.name()));
    }

    private static void listReassignments(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("all topics", request(LIST_PARTITION_REASSIGNMENTS, "topics: null"));
        s.check("no topics", request(LIST_PARTITION_REASSIGNMENTS, "topics: []"));
        s.check("known and unknown", request(LIST_PARTITION_REASSIGNMENTS,
                "topics: [{name: ?, partitionIndexes: [0, 5]}, {name: ?, partitionIndexes: [0]}]", t, Topics.missing(s)));
    }

    private static void rateValues(Session s) {
        for (String key : List.of(LEADER_RATE, FOLLOWER_RATE)) {
            for (String value : List.of("0", "1", "-1", "9223372036854775807", "9223372036854775808", "1.5", "fast", "", " 5 ")) {
                s.check(key + "=" + value, alter(BROKER, "1", SET, key + "=" + value).with("validateOnly: true"));
            }
        }
        s.check("bad cluster default", alter(BROKER, "", SET, LEADER_RATE + "=-1").with("validateOnly: true"));
        s.check("append", alter(BROKER, "1", APPEND, LEADER_RATE + "=1").with("validateOnly: true"));
        s.check("on a topic", alter(TOPIC, Topics.create(s, "t", 1).name(), SET, LEADER_RATE + "=1"));
    }

    private static void rateLevels(Session s) {
        checkRates(s, "unset");
        try {
            s.check("this broker", alter(BROKER, "1", SET, LEADER_RATE + "=1000000", FOLLOWER_RATE + "=2000000"));
            checkRates(s, "set for the broker");
            s.check("cluster default", alter(BROKER, "", SET, LEADER_RATE + "=3000000"));
            checkRates(s, "set for both");
            s.check("reset the broker", alter(BROKER, "1", DELETE, LEADER_RATE, FOLLOWER_RATE));
            checkRates(s, "set for the cluster");
        } finally {
            s.check("reset the broker again", alter(BROKER, "1", DELETE, LEADER_RATE, FOLLOWER_RATE));
            s.check("reset the cluster", alter(BROKER, "", DELETE, LEADER_RATE, FOLLOWER_RATE));
        }
        checkRates(s, "reset");
    }

    private static void checkRates(Session s, String state) {
        Topics.settle(s);
        s.check(state + ", broker's view", Configs.describe(BROKER, "1", LEADER_RATE, FOLLOWER_RATE).with("includeSynonyms: true"));
        s.check(state + ", cluster's view", Configs.describe(BROKER, "", LEADER_RATE, FOLLOWER_RATE).with("includeSynonyms: true"));
    }
}
