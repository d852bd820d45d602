package differential.cases;

import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Topics.metadata;
import static differential.wire.Answers.without;
import static org.apache.kafka.common.acl.AclOperation.DELETE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.METADATA;

import differential.fixtures.Acl;
import differential.fixtures.Batch;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import differential.wire.User;
import java.util.EnumSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.common.acl.AclOperation;

/** Which ACLs grant what. Most steps read the answer off a topic's authorized operations. */
final class AclModelCases {
    /** The model does not depend on a version, so each case runs at one. */
    static final List<Case> ALL = List.of(
            Case.of("acl-model/operations", METADATA, AclModelCases::operations).since(13),
            Case.of("acl-model/patterns", METADATA, AclModelCases::patterns).since(13),
            Case.of("acl-model/hosts", METADATA, AclModelCases::hosts).since(13),
            Case.of("acl-model/principals", METADATA, AclModelCases::principals).since(13),
            Case.of("acl-model/revocation", FETCH, AclModelCases::revocation).since(18),
            Case.of("acl-model/regex-subscription", CONSUMER_GROUP_HEARTBEAT, AclModelCases::regexSubscription).since(1));

    /** The brokers listen on loopback. */
    private static final String CLIENT_HOST = "127.0.0.1";

    private AclModelCases() {}

    /** Shows each user's rights on the topics, which need not exist. */
    private static void checkRights(Session s, Map<String, List<Acl>> aclsByLabel, String... topics) {
        Users users = new Users(s);
        aclsByLabel.values().forEach(users::with);
        users.create();
        aclsByLabel.forEach((label, acls) -> s.check(label, rights(topics).by(users.with(acls))));
    }

    private static Request rights(String... topics) {
        return metadata(topics).with("includeTopicAuthorizedOperations: true");
    }

    private static void operations(Session s) {
        String t = s.name("t");
        Acl all = onTopic(AclOperation.ALL, t);
        Map<String, List<Acl>> users = new LinkedHashMap<>();
        for (AclOperation operation : EnumSet.range(AclOperation.ALL, AclOperation.IDEMPOTENT_WRITE)) {
            users.put(operation.name(), List.of(onTopic(operation, t)));
            users.put(operation + " and DESCRIBE", List.of(onTopic(operation, t), onTopic(DESCRIBE, t)));
            users.put("all but " + operation, List.of(all, onTopic(operation, t).denied()));
        }
        users.put("implied by what is denied", List.of(onTopic(READ, t), onTopic(READ, t).denied()));
        users.put("only a denial", List.of(onTopic(WRITE, t).denied()));
        users.put("other types of resource", List.of(onGroup(AclOperation.ALL, t), onCluster(AclOperation.ALL)));
        checkRights(s, users, t);
    }

    private static void patterns(Session s) {
        Acl literal = onTopic(READ, s.name("ab"));
        Acl shortPrefix = onTopic(READ, s.name("a")).prefixed();
        Acl wildcard = onTopic(READ, "*");
        Map<String, List<Acl>> users = new LinkedHashMap<>();
        users.put("literal", List.of(literal));
        users.put("prefix", List.of(literal.prefixed()));
        users.put("wildcard", List.of(wildcard));
        users.put("a star as a prefix", List.of(wildcard.prefixed()));
        users.put("a star after a name", List.of(onTopic(READ, s.name("a*"))));
        users.put("rights add up", List.of(literal, shortPrefix.operation(WRITE), wildcard.operation(DELETE)));
        users.put("a literal denied under a prefix", List.of(shortPrefix, literal.denied()));
        users.put("a prefix denied over a literal", List.of(literal, shortPrefix.denied()));
        users.put("a longer prefix denied", List.of(shortPrefix, literal.prefixed().denied()));
        users.put("a prefix denied under the wildcard", List.of(wildcard, shortPrefix.denied()));
        users.put("the wildcard denied", List.of(literal, wildcard.denied()));
        checkRights(s, users, s.name("a"), s.name("ab"), s.name("abc"), s.name("ac"), s.name("AB"));
    }

    private static void hosts(Session s) {
        Acl read = onTopic(READ, s.name("t"));
        Map<String, List<Acl>> users = new LinkedHashMap<>();
        for (String host : List.of(CLIENT_HOST, "127.0.0.2", "localhost", "127.0.0.*", "127.0.0.0/8", "127.0.0.2/31", "::1/128")) {
            users.put("allowed from " + host, List.of(read.from(host)));
            users.put("denied from " + host, List.of(read, read.from(host).denied()));
        }
        checkRights(s, users, s.name("t"));
    }

    private static void principals(Session s) {
        String[] topics = Stream.of("open", "closed", "anonymous", "odd").map(s::name).toArray(String[]::new);
        User user = Users.create(s,
                onTopic(READ, topics[0]).to("User:*"),
                onTopic(DELETE, topics[0]),
                onTopic(AclOperation.ALL, topics[1]).to("User:*").denied(),
                onTopic(READ, topics[1]),
                onTopic(READ, topics[2]).to(User.ANONYMOUS.principal()),
                onTopic(READ, topics[3]).to("Group:*"),
                onTopic(READ, topics[3]).to("user:guest"),
                onTopic(READ, topics[3]).to("User:Guest"),
                onTopic(READ, topics[3]).to("User:gue*"));
        s.check("a user with ACLs", rights(topics).by(user));
        s.check("another user", rights(topics).by(User.GUEST));
        s.check("anonymous", rights(topics).by(User.ANONYMOUS));
        s.check("a super user", rights(topics));
    }

    /** A change reaches connections and fetch sessions that are already open. */
    private static void revocation(Session s) {
        Topic t = Topics.create(s, "t", 1);
        User user = Users.create(s, onTopic(READ, t));
        int session = s.check("allowed", fetch(t, 0, 0).with("sessionEpoch: 0").by(user)).path("sessionId").asInt();
        s.setUp(Acl.deleteAcls(onTopic(READ, t).to(user.principal())));
        Users.settle(s);
        append(s, t, 0, Batch.of(1));
        s.check("revoked", fetch(t, 0, 0).with("sessionId: ?, sessionEpoch: 1, topics: []", session).by(user));
    }

    private static void regexSubscription(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topics.create(s, "other", 2);
        ConsumerMember a = new ConsumerMember(s, Groups.group(s, "g"), "a");
        User user = Users.create(s, onGroup(READ, a.group), onTopic(DESCRIBE, t));
        a.setUp(a.join().with("subscribedTopicRegex: ?", s.name(".*")).by(user));
        s.checkOnce(answer -> {
            a.setUp(a.acknowledge().by(user));
            return ConsumerMember.size(answer.at("/groups/0/members/0/assignment")) > 0;
        }, "only what it may describe", a.describe().comparing(without("groupEpoch", "assignmentEpoch", "memberEpoch", "groupState")));
    }
}
