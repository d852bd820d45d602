"""What all client tools share: logging in, waiting for a broker, and refusing what they lack."""

from dataclasses import replace

from harness import secured
from harness.check import Context
from harness.expect import expect_equal
from harness.process import wait_while_running
from harness.suites.stand_ins.comparison import Case, comparing, target

_SECURED = {
    "topics": "--command-config $login --describe --topic t",
    "broker-api-versions": "--command-config $login",
    "configs": "--command-config $login --describe --topic t",
    "acls": "--command-config $login --list",
    "console-consumer": "--command-config $login --topic t --from-beginning --max-messages 1",
    "console-producer": r"--command-config $login --topic t --sync <<< second\n",
    "consumer-groups": "--command-config $login --list --state stable",
    "cluster": "@ cluster-id --bootstrap-server $server --config $login",
    "metadata-quorum": "--command-config $login describe --status",
    "get-offsets": "--command-config $login --topic t",
}
_REFUSED = {
    "topics": "--command-config $login --create --topic forbidden => fails in other words",
    "acls": "--command-config $login --list => fails in other words",
    "console-producer": r"--command-config $login --topic t --sync <<< forbidden\n => fails",
}


def login(context: Context) -> None:
    """Each tool logs in over SASL_SSL. Some are then denied, or have the wrong password."""
    cluster = context.cluster([secured.NODE], secured.settings())
    logins = {
        "admin": secured.admin(),
        "user": secured.user(),
        "impostor": replace(secured.admin(), password="wrong"),
    }
    admin, user, impostor = (
        target(cluster, login=context.properties(name, each.java_settings()))
        for name, each in logins.items()
    )
    with comparing(context) as comparison:
        first_record = r"--command-config $login --topic t <<< first\n"
        comparison.prepare("console-producer", (admin,), first_record)
        for tool, line in _SECURED.items():
            comparison.reads(tool, admin, line)
        for tool, line in _REFUSED.items():
            comparison.reads(tool, user, line)
        for tool in ("broker-api-versions", "cluster", "get-offsets"):
            comparison.reads(tool, impostor, f"{_SECURED[tool]} => fails")


_PATIENT = (
    Case("topics", "--create --topic late --if-not-exists --partitions 1"),
    Case("configs", "--describe --topic t"),
    Case("console-producer", r"--topic other --sync <<< late\n"),
    Case("console-consumer", "--topic t --from-beginning --max-messages 1"),
    Case("consumer-groups", "--describe --group g"),
    Case("cluster", "@ cluster-id --bootstrap-server $server"),
    Case("get-offsets", "--topic t"),
)


def late_broker(context: Context) -> None:
    """The tools start first, and the broker only once each of Kafka's has failed to connect."""
    broker = context.broker()
    node = target(broker)
    with comparing(context) as comparison:
        comparison.prepare("topics", (node,), "--create --topic late")
        comparison.prepare("console-producer", (node,), r"--topic t <<< early\n")
        commit = "--reset-offsets --group g --topic t --to-earliest --execute"
        comparison.prepare("consumer-groups", (node,), commit)
        broker.stop()
        # These links have no .sh, as in Confluent's images.
        ours = [comparison.start_ours(case, node, suffix="") for case in _PATIENT]
        theirs = [comparison.start_kafkas(case, node) for case in _PATIENT]

        def all_have_tried() -> bool:
            return all("could not be established" in process.stderr for process in theirs)

        wait_while_running([*ours, *theirs], all_have_tried, "Kafka's tools to try to connect")
        broker.start()
        for case, kafkas, stand_in in zip(_PATIENT, theirs, ours, strict=True):
            comparison.compare(case, (node, node), kafkas, stand_in)


_CONSUME = "--topic t --from-beginning --max-messages 1"
_LACKING = (
    # The tool, its arguments, and what the error must name.
    ("console-consumer", f"{_CONSUME} --formatter com.example.Json", "com.example.Json"),
    ("console-consumer", f"{_CONSUME} --value-deserializer com.example.Avro", "com.example.Avro"),
    ("console-consumer", f"{_CONSUME} --property key.deserializer=a.Avro", "a.Avro"),
    ("console-consumer", f"{_CONSUME} --property print.epoch=true", "print.epoch"),
    ("console-producer", "--topic t --line-reader com.example.Lines <<< x", "--line-reader"),
    ("console-producer", "--topic t --command-property partitioner.class=a.B <<< x", "partitioner"),
    ("acls", "--add --allow-principal User:a --delegation-token id", "--delegation-token"),
    ("configs", "--describe --broker-logger 1", "--broker-logger"),
    ("consumer-groups", "--reset-offsets --group g --from-file x --execute", "--from-file"),
    ("consumer-groups", "--reset-offsets --group g --topic t --to-latest --export", "--export"),
    ("consumer-groups", "--describe --group g --members --verbose", "--verbose"),
    ("consumer-groups", "--delete-offsets --group g --topic t", "--delete-offsets"),
    ("get-offsets", "--topic-partitions t:0", "--topic-partitions"),
    ("get-offsets", "--topic t --time max-timestamp", "max-timestamp"),
    ("metadata-quorum", "add-controller", "add-controller"),
    ("storage", "@ info -c server.properties", "info"),
)


def lacking_options(context: Context) -> None:
    """An option of Kafka's that a stand-in lacks is refused by name, and nothing is done."""
    broker = context.broker()
    node = target(broker)
    with comparing(context) as comparison:
        comparison.prepare("console-producer", (node,), r"--topic t <<< only\n")
        for tool, line, option in _LACKING:
            case = Case(tool, line)
            ours = comparison.start_ours(case, node)
            if ours.exit_status() == 0 or option not in ours.stderr:
                comparison.note(case, ours, [f"does not fail with an error that names {option}"])
    offsets = context.tool(broker, "get-offsets", "--topic", "t")
    expect_equal(offsets, "t:0:1\n", "the topic's end after the refused writes")
