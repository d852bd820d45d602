package differential.cases;

import static differential.fixtures.Acl.createAcls;
import static differential.fixtures.Acl.deleteAcls;
import static differential.fixtures.Acl.describeAcls;
import static differential.fixtures.Acl.onTopic;
import static differential.wire.Request.request;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_ACLS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_ACLS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_ACLS;

import differential.fixtures.Acl;
import differential.fixtures.Users;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourceType;

/** CreateAcls, DescribeAcls and DeleteAcls. Every filter names the run's own principal or resource. */
final class AclAdminCases {
    static final List<Case> ALL = List.of(
            Case.of("create-acls/success", CREATE_ACLS, AclAdminCases::create),
            Case.of("create-acls/errors", CREATE_ACLS, AclAdminCases::createErrors),
            Case.of("describe-acls/filters", DESCRIBE_ACLS, AclAdminCases::describe),
            Case.of("describe-acls/errors", DESCRIBE_ACLS, s -> badFilters(s, filter -> request(DESCRIBE_ACLS, "").with(filter))),
            Case.of("delete-acls/filters", DELETE_ACLS, AclAdminCases::delete),
            Case.of("delete-acls/errors", DELETE_ACLS, s -> badFilters(s, filter -> request(DELETE_ACLS, "filters: [?]", filter))));

    /** UNKNOWN, and a code that no version has. */
    private static final List<Integer> BAD_CODES = List.of(0, 99);

    private AclAdminCases() {}

    private static Acl read(Session s) {
        return onTopic(READ, s.name("ab")).to("User:" + s.name("u"));
    }

    private static Acl own(Session s) {
        return Acl.ANY.to(read(s).principal());
    }

    private static void checkStored(Session s, String label) {
        Users.settle(s);
        s.check(label, describeAcls(own(s)));
    }

    private static void create(Session s) {
        Acl read = read(s);
        s.check("one", createAcls(read));
        s.check("again, and another twice", createAcls(read, read.denied(), read.denied()));
        s.check("none", createAcls());
        s.check("each type of resource", createAcls(
                read.resource(ResourceType.GROUP, "*", PatternType.LITERAL),
                read.resource(ResourceType.CLUSTER, "kafka-cluster", PatternType.PREFIXED),
                read.resource(ResourceType.TRANSACTIONAL_ID, "x", PatternType.PREFIXED),
                read.resource(ResourceType.DELEGATION_TOKEN, "x", PatternType.LITERAL),
                read.resource(ResourceType.USER, "User:x", PatternType.LITERAL)));
        s.check("each operation", createAcls(
                EnumSet.range(AclOperation.ALL, AclOperation.TWO_PHASE_COMMIT).stream().map(read::operation).toList()));
        s.check("an illegal topic name", createAcls(read.resource(ResourceType.TOPIC, "a b", PatternType.LITERAL)));
        s.check("hosts", createAcls(read.from("::1"), read.from("not a host"), read.from("127.0.0.0/8")));
        checkStored(s, "result");
    }

    private static void createErrors(Session s) {
        Acl read = read(s);
        s.check("empty name", createAcls(read.resource(ResourceType.TOPIC, "", PatternType.PREFIXED)));
        for (String name : List.of("other", "*")) {
            s.check("cluster " + name, createAcls(read.resource(ResourceType.CLUSTER, name, PatternType.LITERAL)));
        }
        for (String principal : List.of("alice", "", "*", "User:", ":alice", "User:a:b")) {
            s.check("principal '" + principal + "'", createAcls(read.to(principal)));
        }
        for (String host : List.of("", "127.0.0.0/33", "127.0.0.0/", "/8")) {
            s.check("host '" + host + "'", createAcls(read.from(host)));
        }
        s.check("any resource type", createAcls(read.resource(ResourceType.ANY, read.name(), PatternType.LITERAL)));
        s.check("any pattern type", createAcls(read.resource(ResourceType.TOPIC, read.name(), PatternType.ANY)));
        s.check("any match", createAcls(read.resource(ResourceType.TOPIC, read.name(), PatternType.MATCH)));
        s.check("any operation", createAcls(read.operation(AclOperation.ANY)));
        s.check("any permission", createAcls(read.permission(AclPermissionType.ANY)));
        for (String field : List.of("resourceType", "resourcePatternType", "operation", "permissionType")) {
            for (int code : BAD_CODES) {
                Map<String, Object> creation = read.creation();
                creation.put(field, code);
                s.check(field + " " + code, request(CREATE_ACLS, "creations: [?]", creation));
            }
        }
        s.check("bad beside good", createAcls(read.to("alice"), read.operation(WRITE), read.from("")));
        checkStored(s, "result");
    }

    private static void store(Session s) {
        Acl read = read(s);
        s.setUp(createAcls(read, read.denied(), read.from("127.0.0.1"), read.operation(AclOperation.ALL), read.prefixed(),
                read.resource(ResourceType.TOPIC, s.name("a"), PatternType.PREFIXED),
                read.resource(ResourceType.TOPIC, s.name("abc"), PatternType.PREFIXED),
                read.resource(ResourceType.TOPIC, s.name("a"), PatternType.LITERAL),
                read.resource(ResourceType.TOPIC, "*", PatternType.LITERAL),
                read.resource(ResourceType.GROUP, read.name(), PatternType.LITERAL),
                read.to("User:*")));
        Users.settle(s);
    }

    private static void describe(Session s) {
        store(s);
        Acl own = own(s);
        String name = read(s).name();
        s.check("by principal", describeAcls(own));
        s.check("everything", describeAcls(Acl.ANY.resource(ResourceType.TOPIC, null, PatternType.ANY))
                .comparing(s.ownEntries("/resources", "resourceName")));
        s.check("exactly one", describeAcls(read(s)));
        for (PatternType pattern : List.of(PatternType.ANY, PatternType.MATCH, PatternType.LITERAL, PatternType.PREFIXED)) {
            s.check(pattern + " with a name", describeAcls(own.resource(ResourceType.TOPIC, name, pattern)));
            s.check(pattern + " with a star", describeAcls(own.resource(ResourceType.TOPIC, "*", pattern)));
            s.check(pattern + " with no name", describeAcls(own.resource(ResourceType.TOPIC, null, pattern)));
        }
        s.check("any type with a name", describeAcls(own.resource(ResourceType.ANY, name, PatternType.LITERAL)));
        s.check("empty name", describeAcls(own.resource(ResourceType.TOPIC, "", PatternType.ANY)));
        for (String principal : List.of("User:*", "", "alice")) {
            s.check("principal '" + principal + "'", describeAcls(own.resource(ResourceType.TOPIC, name, PatternType.ANY).to(principal)));
        }
        for (String host : List.of("*", "127.0.0.1", "")) {
            s.check("host '" + host + "'", describeAcls(own.from(host)));
        }
        for (AclOperation operation : List.of(AclOperation.ALL, READ, DESCRIBE)) {
            s.check("operation " + operation, describeAcls(own.operation(operation)));
        }
        s.check("denials", describeAcls(own.denied()));
    }

    private static void delete(Session s) {
        store(s);
        Acl read = read(s);
        s.check("no filters", deleteAcls());
        s.check("no match", deleteAcls(read.operation(DESCRIBE)));
        s.check("exactly one", deleteAcls(read));
        s.check("again", deleteAcls(read));
        s.check("overlapping filters", deleteAcls(own(s).denied(), read.denied()));
        s.check("all that apply to a topic", deleteAcls(own(s).resource(ResourceType.TOPIC, read.name(), PatternType.MATCH)));
        checkStored(s, "what is left");
        s.check("by resource", deleteAcls(Acl.ANY.resource(ResourceType.ANY, read.name(), PatternType.ANY)));
        s.check("by principal", deleteAcls(own(s)));
        checkStored(s, "nothing is left");
    }

    private static void badFilters(Session s, Function<Map<String, Object>, Request> send) {
        s.setUp(createAcls(read(s)));
        Users.settle(s);
        for (String field : List.of("resourceTypeFilter", "patternTypeFilter", "operation", "permissionType")) {
            for (int code : BAD_CODES) {
                Map<String, Object> filter = read(s).filter();
                filter.put(field, code);
                s.check(field + " " + code, send.apply(filter));
            }
        }
        checkStored(s, "nothing changed");
    }
}
