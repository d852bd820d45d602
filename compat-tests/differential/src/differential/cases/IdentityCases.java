package differential.cases;

import static differential.fixtures.Topics.metadata;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.API_VERSIONS;
import static org.apache.kafka.common.protocol.ApiKeys.UNREGISTER_CONTROLLER;

import differential.fixtures.Login;
import differential.fixtures.Quorum;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Sasl;
import differential.wire.User;
import java.util.List;
import java.util.stream.Stream;

/** Requests that name a node by its id: ApiVersions with the node that a client expects (KIP-1242), and UnregisterController. */
final class IdentityCases {
    static final List<Case> ONE_NODE = List.of(
            Case.of("api-versions/expected-node", API_VERSIONS, IdentityCases::expectedNode).since(5),
            Case.of("unregister-controller/errors", UNREGISTER_CONTROLLER, IdentityCases::unregisterErrors));
    static final List<Case> THREE_NODES = Stream.concat(ONE_NODE.stream(), Stream.of(
            Case.of("unregister-controller/standby", UNREGISTER_CONTROLLER, IdentityCases::unregisterStandby).as(Case.Kind.EXCLUSIVE)))
            .toList();

    private IdentityCases() {}

    private static void expectedNode(Session s) {
        int node = s.cluster().nodes().size();
        String clusterId = s.setUp(metadata()).get("clusterId").asText();
        Request right = Sasl.apiVersions().with("clusterId: ?, nodeId: ?", clusterId, node).to(node);
        s.check("this node", right);
        s.check("another node", right.with("nodeId: 2"));
        s.check("a negative node id", right.with("nodeId: -2"));
        s.check("another cluster", right.with("clusterId: 'another'"));
        s.check("an empty cluster id", right.with("clusterId: ''"));
        s.check("only the cluster", right.with("nodeId: -1"));
        s.check("only the node", right.with("clusterId: null"));
        s.check("another cluster and a bad software name", right.with("clusterId: 'another', clientSoftwareName: 'a b'"));
        Request wrong = request(API_VERSIONS, "").with(right.fields()).with("clusterId: 'another'");
        new Login(s, "anonymous", s.connect(User.ANONYMOUS)).check("the whole refusal", wrong).checkRights();
        new Login(s, "before a login").check("another cluster", right.with("clusterId: 'another'")).begin(Sasl.PLAIN);
        new Login(s, "before a login").check("only the cluster", right.with("nodeId: -1"));
    }

    private static Request unregister(int controllerId) {
        return request(UNREGISTER_CONTROLLER, "controllerId: ?", controllerId);
    }

    private static int activeController(Session s) {
        return s.setUp(Quorum.describeMetadataLog()).at("/topics/0/partitions/0/leaderId").asInt();
    }

    private static void unregisterErrors(Session s) {
        s.check("unknown controller", unregister(7));
        s.check("negative id", unregister(-1));
        s.check("the active controller", unregister(activeController(s)));
        s.check("nothing changed", metadata());
    }

    /** A controller that is running stays a voter and a broker, and registers again. */
    private static void unregisterStandby(Session s) {
        int standby = activeController(s) % s.cluster().nodes().size() + 1;
        s.check("a running voter", unregister(standby));
        s.checkOnce(Answers::succeeded, "once it has registered again", unregister(standby));
        s.check("the brokers", metadata());
    }
}
