package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onTopic;
import static differential.wire.Request.request;
import static org.apache.kafka.common.acl.AclOperation.ALTER;
import static org.apache.kafka.common.acl.AclOperation.ALTER_CONFIGS;
import static org.apache.kafka.common.acl.AclOperation.CLUSTER_ACTION;
import static org.apache.kafka.common.acl.AclOperation.CREATE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_RAFT_VOTER;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CLIENT_QUOTAS;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_PARTITION_REASSIGNMENTS;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_REPLICA_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_USER_SCRAM_CREDENTIALS;
import static org.apache.kafka.common.protocol.ApiKeys.API_VERSIONS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_ACLS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_ACLS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_ACLS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLIENT_QUOTAS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLUSTER;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_QUORUM;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_USER_SCRAM_CREDENTIALS;
import static org.apache.kafka.common.protocol.ApiKeys.ELECT_LEADERS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_PARTITION_REASSIGNMENTS;
import static org.apache.kafka.common.protocol.ApiKeys.REMOVE_RAFT_VOTER;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_AUTHENTICATE;
import static org.apache.kafka.common.protocol.ApiKeys.SASL_HANDSHAKE;
import static org.apache.kafka.common.protocol.ApiKeys.UNREGISTER_BROKER;
import static org.apache.kafka.common.protocol.ApiKeys.UNREGISTER_CONTROLLER;
import static org.apache.kafka.common.protocol.ApiKeys.UPDATE_FEATURES;

import differential.fixtures.Acl;
import differential.fixtures.Credentials;
import differential.fixtures.LogDirs;
import differential.fixtures.Quorum;
import differential.fixtures.Quotas;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Sasl;
import differential.wire.Scram;
import differential.wire.Topic;
import differential.wire.User;
import java.util.List;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.protocol.ApiKeys;

/** The APIs that need a right on the cluster, or none. No row changes what other cases depend on. */
final class ClusterRows {
    static final List<Case> ALL = List.of(
            row(API_VERSIONS, s -> new Row(Sasl.apiVersions())),
            row(SASL_HANDSHAKE, s -> new Row(Sasl.handshake(Sasl.PLAIN))),
            row(SASL_AUTHENTICATE, s -> new Row(Sasl.authenticate(Sasl.plainToken(User.ADMIN.name(), User.PASSWORD)))),
            row(DESCRIBE_CLUSTER, ClusterRows::describing),
            row(DESCRIBE_LOG_DIRS, s -> onPartition(s, DESCRIBE, DESCRIBE_LOG_DIRS, "topics: [{topic: ?, partitions: [0]}]")),
            row(ALTER_REPLICA_LOG_DIRS, s -> needs(ALTER, LogDirs.place(LogDirs.of(s, 1), Topics.create(s, "t", 1).name(), 0, 7))),
            row(ELECT_LEADERS, s -> onPartition(s, ALTER, ELECT_LEADERS, "topicPartitions: [{topic: ?, partitions: [0]}]")
                    .also("all partitions, no ACLs", request(ELECT_LEADERS, "topicPartitions: null"))),
            row(ALTER_PARTITION_REASSIGNMENTS, s -> onPartition(s, ALTER, ALTER_PARTITION_REASSIGNMENTS,
                    "topics: [{name: ?, partitions: [{partitionIndex: 0, replicas: [1]}]}]")),
            row(LIST_PARTITION_REASSIGNMENTS, s -> onPartition(s, DESCRIBE, LIST_PARTITION_REASSIGNMENTS,
                    "topics: [{name: ?, partitionIndexes: [0]}]")),
            row(UPDATE_FEATURES, s -> needs(ALTER,
                    request(UPDATE_FEATURES, "featureUpdates: [{feature: 'transaction.version', maxVersionLevel: 2}]"))),
            row(DESCRIBE_QUORUM, s -> needs(DESCRIBE, Quorum.describeMetadataLog())),
            row(UNREGISTER_BROKER, s -> needs(ALTER, request(UNREGISTER_BROKER, "brokerId: 2"))),
            row(UNREGISTER_CONTROLLER, s -> needs(ALTER, request(UNREGISTER_CONTROLLER, "controllerId: 7"))),
            row(ADD_RAFT_VOTER, s -> needs(ALTER, request(ADD_RAFT_VOTER, "clusterId: 'another', timeoutMs: 1000, voterId: 2"))),
            row(REMOVE_RAFT_VOTER, s -> needs(ALTER, request(REMOVE_RAFT_VOTER, "clusterId: 'another', voterId: 2"))),
            row(DESCRIBE_ACLS, s -> needs(DESCRIBE, Acl.describeAcls(existingAcl(s)))),
            row(CREATE_ACLS, s -> needs(ALTER, Acl.createAcls(acl(s), acl(s).denied()))),
            row(DELETE_ACLS, s -> needs(ALTER, Acl.deleteAcls(existingAcl(s), acl(s).denied()))),
            row(DESCRIBE_CLIENT_QUOTAS, s -> needs(DESCRIBE_CONFIGS, Quotas.describe(Quotas.match(Quotas.USER, Quotas.EXACT, s.name("u"))))),
            row(ALTER_CLIENT_QUOTAS, s -> needs(ALTER_CONFIGS,
                    Quotas.alter(List.of(Quotas.part(Quotas.USER, s.name("u"))), Quotas.set(Quotas.PRODUCER_RATE, 1000)))),
            row(DESCRIBE_USER_SCRAM_CREDENTIALS, s -> needs(DESCRIBE, Credentials.describe(existingUser(s).name(), s.name("unknown")))),
            row(ALTER_USER_SCRAM_CREDENTIALS, s -> needs(ALTER,
                    Credentials.delete(existingUser(s)).and(Credentials.upsert(new User(s.name("new"), Scram.SHA_512))))));

    private ClusterRows() {}

    private static Row needs(AclOperation operation, Request request) {
        Acl need = onCluster(operation);
        return new Row(request, need).also("every other right", request, onCluster(AclOperation.ALL), need.denied());
    }

    private static Row onPartition(Session s, AclOperation operation, ApiKeys api, String template) {
        Topic t = Topics.create(s, "t", 1);
        Request request = request(api, template, t);
        return needs(operation, request).also("All on the topic instead", request, onTopic(AclOperation.ALL, t));
    }

    private static Row describing(Session s) {
        Request describe = request(DESCRIBE_CLUSTER, "includeClusterAuthorizedOperations: true");
        return new Row(describe)
                .also("operations, without Describe", describe, onCluster(CREATE))
                .also("operations", describe, onCluster(ALTER), onCluster(ALTER_CONFIGS))
                .also("all operations but one", describe, onCluster(AclOperation.ALL), onCluster(CLUSTER_ACTION).denied());
    }

    private static Acl acl(Session s) {
        return onTopic(READ, s.name("t")).to("User:" + s.name("u"));
    }

    private static Acl existingAcl(Session s) {
        s.setUp(Acl.createAcls(acl(s)));
        return acl(s);
    }

    private static User existingUser(Session s) {
        User user = new User(s.name("u"), Scram.SHA_256);
        s.setUp(Credentials.upsert(user));
        return user;
    }
}
