"""The tools with which a set-up container makes topics, configs, users and ACLs."""

from harness.check import Context
from harness.suites.stand_ins.comparison import comparing
from harness.suites.stand_ins.twins import twin_brokers

_TOPIC_CHANGES = """
    --list
    --create --topic a --partitions 2 --replication-factor 1 --config cleanup.policy=compact,delete
    --create --topic a => fails
    --create --topic a --if-not-exists --partitions 5
    --create --topic=b.c_d --config retention.ms=86400000 --config=segment.ms=3600000
    --create --topic placed --replica-assignment 1,1
    --create --topic old-1 --command-config $client
    --create --topic x --replica-assignment 1:2 => fails
    --create --topic x --replication-factor 3 => fails
    --create --topic x --partitions 0 => fails in other words
    --create --topic x --config unknown=1 => fails in other words
    --create --topic 'x y' => fails
    --create => fails
    --alter --topic placed --partitions 3
    --alter --topic placed --partitions 3 => fails
    --alter --topic missing --partitions 3 => fails
    --alter --topic missing --partitions 3 --if-exists
    --alter --topic placed --config retention.ms=5 => fails
    --delete --topic 'old-.*'
    --delete --topic missing => fails
    --delete --topic missing --if-exists
"""
_TOPIC_READS = """
    --list
    --list --topic 'a|placed' --exclude-internal
    --describe
    --describe --topic a
    --describe --topic missing => fails
    --describe --topic missing --if-exists
    --describe --topics-with-overrides
    --describe --topic a --topic placed => fails in other words
    --list --describe => fails
    --list --unknown => fails
    @ --version
"""


def topics(context: Context) -> None:
    twins = twin_brokers(context)
    with comparing(context) as comparison:
        comparison.changes("topics", twins, _TOPIC_CHANGES)
        comparison.same_state("topics", twins, "--describe")
        comparison.reads("topics", twins[0], _TOPIC_READS)


_CONFIG_CHANGES = """
    --alter --topic a --add-config 'retention.ms=5000000,cleanup.policy=[compact,delete]'
    --alter --entity-type topics --entity-name a --delete-config retention.ms,segment.ms
    --alter --topic b --add-config-file $file
    --alter --topic a --add-config unknown=1 => fails
    --alter --topic a --add-config retention.ms => fails
    --alter --topic missing --add-config retention.ms=1 => fails
    --alter --topic a => fails
    --alter --broker 1 --add-config max.connections=1000
    --alter --broker 1 --add-config log.dirs=/elsewhere => fails
    --alter --entity-type brokers --entity-default --add-config log.retention.ms=999999999
    --alter --user ann --add-config 'SCRAM-SHA-256=[iterations=8192,password=secret]'
    --alter --entity-type users --entity-name ann --add-config 'SCRAM-SHA-512=[password=secret]'
    --alter --user bob --add-config 'SCRAM-SHA-512=[password=secret]'
    --alter --user bob --delete-config SCRAM-SHA-512
    --alter --user bob --delete-config SCRAM-SHA-512 => fails
    --alter --user ann --add-config consumer_byte_rate=20000000,request_percentage=12.5
    --alter --user-defaults --add-config producer_byte_rate=90000000
    --alter --user ann --client app --add-config producer_byte_rate=1024
    --alter --client app --add-config producer_byte_rate=2048,consumer_byte_rate=4096
    --alter --client app --delete-config producer_byte_rate
    --alter --client app --delete-config producer_byte_rate => fails only in Kafka
    --alter --client-defaults --add-config consumer_byte_rate=90000000
    --alter --group readers --add-config consumer.session.timeout.ms=50000
    --alter --ip 127.0.0.9 --add-config connection_creation_rate=5000
    --alter --entity-type ips --entity-name 127.0.0.8 --add-config connection_creation_rate=6000
    --alter --ip 127.0.0.8 --delete-config connection_creation_rate
    --alter --ip 127.0.0.9 --add-config producer_byte_rate=1024 => fails
    --alter --ip-defaults --add-config connection_creation_rate=9000
    --alter --client-metrics apps --add-config 'metrics=[a.,b.],interval.ms=60000'
    --alter --entity-type client-metrics --entity-name few --add-config metrics=c.,interval.ms=500
    --alter --client-metrics few --delete-config interval.ms
    --alter --client-metrics apps --add-config interval.ms=5 => fails
"""
_CONFIG_STATE = """
    --describe --entity-type topics
    --describe --entity-type brokers
    --describe --entity-type users
    --describe --entity-type clients
    --describe --user ann --client app
    --describe --entity-type groups
    --describe --entity-type ips
    --describe --entity-type client-metrics
"""
_CONFIG_READS = """
    --describe --entity-type topics --entity-name a
    --describe --topic a --all
    --describe --topic missing
    --describe --broker 1 --all
    --describe --broker 7
    --describe --broker-defaults
    --describe --user ann
    --describe --user missing
    --describe --user-defaults
    --describe --group readers
    --describe --ip 127.0.0.9
    --describe --ip 127.0.0.8
    --describe --ip-defaults
    --describe --client-metrics apps
    --describe --client-metrics apps --all
    --describe --client-metrics missing
    --describe => fails
"""
_COMBINED_CHANGES = "\n".join(
    f"--alter --user cy --add-config 'SCRAM-SHA-256=[password=x],{more}' => fails only in Kafka"
    for more in ("SCRAM-SHA-512=[password=x]", "producer_byte_rate=1024")
)


def configs(context: Context) -> None:
    file = context.properties("topic", {"retention.bytes": "1000000", "compression.type": "lz4"})
    first, second = twin_brokers(context)
    twins = {**first, "file": str(file)}, {**second, "file": str(file)}
    with comparing(context) as comparison:
        comparison.prepare("topics", twins, "--create --topic a\n--create --topic b")
        comparison.changes("configs", twins, _CONFIG_CHANGES)
        comparison.same_state("configs", twins, _CONFIG_STATE)
        comparison.reads("configs", twins[0], _CONFIG_STATE)
        comparison.reads("configs", twins[0], _CONFIG_READS)
        comparison.changes("configs", twins, _COMBINED_CHANGES)


_AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
_ACL_ADDITIONS = """
    --list
    --add --allow-principal User:ann --operation Read --operation write --topic t
    --add --allow-principal User:ann --operation Read --topic t
    --add --allow-principal User:ann --operation Read --operation DescribeConfigs --topic t
    --add --allow-principal User:pat --producer --topic p --idempotent --transactional-id tx
    --add --allow-principal User:cat --consumer --topic c --group g --resource-pattern-type prefixed
    --add --allow-principal User:ann --allow-principal User:bob --allow-host 10.0.0.1 --group '*'
    --add --allow-principal 'User:*' --deny-principal User:dan --deny-host 10.0.0.2 --topic u
    --add --allow-principal User:CN=node,O=shop --operation ClusterAction --cluster
    --add --allow-principal User:cat --consumer --topic c => fails
    --add --allow-principal ann --topic t => fails in other words
    --add --allow-principal User:ann --operation Write --group g => fails
    --add --allow-principal User:ann => fails
    --add --topic t => fails
"""
_ACL_READS = """
    --list
    --list --topic t
    --list --cluster
    --list --principal User:ann
    --list --principal User:nobody
    --list --topic cars --resource-pattern-type match
"""
_ACL_REMOVALS = """
    --remove --force --allow-principal User:ann --operation Read --topic t
    --remove --force --allow-principal User:cat --consumer --topic c --group g
    --remove --force --allow-principal User:bob --allow-host 10.0.0.1 --group '*'
    --remove --force --topic p
"""


def acls(context: Context) -> None:
    twins = twin_brokers(context, _AUTHORIZER)
    with comparing(context) as comparison:
        comparison.changes("acls", twins, _ACL_ADDITIONS)
        comparison.same_state("acls", twins, "--list")
        comparison.reads("acls", twins[0], _ACL_READS)
        comparison.changes("acls", twins, _ACL_REMOVALS)
        comparison.same_state("acls", twins, "--list")
