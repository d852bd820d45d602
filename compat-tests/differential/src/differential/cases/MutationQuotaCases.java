package differential.cases;

import static differential.fixtures.Quotas.CLIENT;
import static differential.fixtures.Quotas.EXACT;
import static differential.fixtures.Quotas.MUTATION_RATE;
import static differential.fixtures.Quotas.USER;
import static differential.fixtures.Quotas.alter;
import static differential.fixtures.Quotas.describe;
import static differential.fixtures.Quotas.match;
import static differential.fixtures.Quotas.part;
import static differential.fixtures.Quotas.remove;
import static differential.fixtures.Quotas.set;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CLIENT_QUOTAS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_PARTITIONS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_TOPICS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_TOPICS;

import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Acl;
import differential.fixtures.Topics;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.User;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.acl.AclOperation;

/** The quota on partitions that a client creates or deletes (KIP-599). */
final class MutationQuotaCases {
    // The cases start at the last version that is only throttled. From the next one on, a request is refused.
    static final List<Case> ALL = List.of(
            Case.of("mutation-quota/values", ALTER_CLIENT_QUOTAS, MutationQuotaCases::values),
            Case.of("mutation-quota/create-topics", CREATE_TOPICS, s -> exceeding(s, name -> create(s, name, 1))).since(5),
            Case.of("mutation-quota/create-partitions", CREATE_PARTITIONS,
                    s -> exceeding(s, name -> Topics.createReplicatedPartitions(s, Topics.create(s, name, 1), 1, 2))).since(2),
            Case.of("mutation-quota/delete-topics", DELETE_TOPICS,
                    s -> exceeding(s, name -> Topics.deleteTopics(Topics.create(s, name, 1).name()))).since(4),
            Case.of("mutation-quota/charges", CREATE_TOPICS, MutationQuotaCases::charges).since(7));

    /** The burst is 11 seconds' worth, so one partition puts a client in debt for a quarter of an hour. */
    private static final double LOW_RATE = 0.001;

    private MutationQuotaCases() {}

    private static Request create(Session s, String name, int partitions) {
        return Topics.createTopics(List.of(Topics.replicatedTopic(s, s.name(name), partitions))).comparing(Answers.without("configs"));
    }

    private static void change(Session s, Map<String, Object> entity, Map<String, Object> change) {
        s.setUp(alter(List.of(entity), change));
        Users.settle(s);
    }

    /** Uses a new connection, since a throttled one is muted, and compares only whether the client must wait. */
    private static void check(Session s, String label, Request request) {
        s.start(request.comparing(answer -> ((ObjectNode) answer).put("throttleTimeMs", answer.get("throttleTimeMs").asInt() > 0)))
                .check(label);
    }

    private static void values(Session s) {
        List<Map<String, Object>> user = List.of(part(USER, s.name("u")));
        for (double rate : new double[] {0, -1, 1e19, Double.POSITIVE_INFINITY, Double.NaN, 0.5}) {
            s.check("rate " + rate, alter(user, set(MUTATION_RATE, rate)));
        }
        Users.settle(s);
        s.check("stored", describe(match(USER, EXACT, s.name("u"))));
    }

    /** @param mutation gives a request that costs one partition of the named topic */
    private static void exceeding(Session s, Function<String, Request> mutation) {
        String slow = s.name("slow");
        change(s, part(CLIENT, slow), set(MUTATION_RATE, LOW_RATE));
        check(s, "crossing the quota", mutation.apply("a").from(slow));
        Request second = mutation.apply("b");
        check(s, "over the quota, on the last node", second.from(slow).to(s.cluster().nodes().size()));
        check(s, "the same by another client", second.from(s.name("other")));
        change(s, part(CLIENT, slow), remove(MUTATION_RATE));
        check(s, "without the quota", mutation.apply("c").from(slow));
    }

    private static void charges(Session s) {
        Topics.create(s, "existing", 1);
        User user = Users.create(s, Acl.onTopic(AclOperation.ALL, s.name("")).prefixed());
        change(s, part(USER, user.name()), set(MUTATION_RATE, LOW_RATE));
        check(s, "an existing topic", create(s, "existing", 1).by(user));
        check(s, "two topics", create(s, "a", 2).and(create(s, "b", 1)).by(user));
        check(s, "in debt, an existing topic", create(s, "existing", 1).by(user));
        check(s, "in debt, validate only", create(s, "c", 1).with("validateOnly: true").by(user));
        check(s, "in debt, with another client id", create(s, "c", 1).by(user).from(s.name("other")));
        check(s, "in debt, deleting an unknown topic", Topics.deleteTopics(s.name("unknown")).by(user));
        check(s, "in debt, deleting", Topics.deleteTopics(s.name("existing")).by(user));

        String dry = s.name("dry");
        change(s, part(CLIENT, dry), set(MUTATION_RATE, LOW_RATE));
        check(s, "validate only", create(s, "d", 1).with("validateOnly: true").from(dry));
        check(s, "after validating", create(s, "d", 1).from(dry));
    }
}
