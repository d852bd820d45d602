"""A failed command exits with the right status, and names the cause and the remedy."""

import signal
from dataclasses import replace

from harness import secured
from harness.broker import free_port
from harness.certificates import Authority
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.login import SCRAM_512
from harness.suites.commands.program import Program, expect_soon
from harness.suites.commands.site import Site


def refused_requests(site: Site) -> None:
    topic, missing = site.new_topic(2, "", "max.message.bytes=1000"), f"{site.name}-missing"
    refused = site.ottla.expect_refusal
    for command in (["consume"], ["topic", "describe"], ["topic", "delete"]):
        refused(*command, missing, saying=f"{missing}.*ottla topic ")
    for command in (["group", "describe"], ["group", "delete"]):
        refused(*command, missing, saying=f"{missing}.*ottla group list")
    refused("group", "reset", missing, "--to", "end", saying="--topic")
    refused("topic", "create", topic, saying="exists.*--if-not-exists")
    refused("topic", "create", missing, "--replication-factor", "2", saying="replication factor")
    refused("topic", "create", missing, "--config", "retention.msec=1", saying="retention.msec")
    refused("topic", "alter", topic, "--partitions", "1", saying="2 partition")
    refused("consume", topic, "--partition", "2", saying="partition 2")
    refused("produce", topic, "--partition", "2", stdin="one\n", saying="partition 2")
    refused("produce", topic, stdin="x" * 2000, saying="max.message.bytes")
    refused("produce", topic, "--json", stdin="{not json}\n", saying="line 1")
    refused("produce", topic, "--key-separator", ":", stdin="no key\n", saying="line 1")
    expect_equal(site.ottla.values(topic), [], "the records that were stored all the same")
    names = [each["name"] for each in site.ottla.json("topic", "list")]
    expect(missing not in names, "a command that failed made its topic")


def refused_connections(site: Site) -> None:
    admin = secured.admin()
    stranger = Authority(site.context.scratch / "stranger").certificate
    good = admin.java_settings()
    cases = [
        ("CLIENT", replace(admin, password=f"not-{admin.password}").java_settings(), "password"),
        ("CLIENT", replace(admin, mechanism=SCRAM_512, user="nobody").java_settings(), "password"),
        ("CLIENT", replace(admin, authority=stranger).java_settings(), "ssl.truststore"),
        ("CLIENT", {**good, "security.protocol": "SSL"}, "security.protocol"),
        ("CLIENT", {}, "security.protocol"),
        ("PLAINTEXT", good, "security.protocol"),
    ]
    for listener, settings, remedy in cases:
        complaint = site.client(listener, settings).expect_refusal("topic", "list", saying=remedy)
        expect(secured.SECRET not in complaint, f"a password is in: {complaint}")


def produce_in_doubt(context: Context) -> None:
    """A record that times out is not reported as unwritten, because the broker still stores it."""
    broker = context.broker()
    ottla = Program(context, "-b", broker.address)
    ottla.run("topic", "create", "orders")
    producer = ottla.start("produce", "orders", "--timeout", "2s")
    producer.write("one\n")
    expect_soon(lambda: ottla.values("orders"), ["one"], "the first record")
    broker.process.send_signal(signal.SIGSTOP)
    producer.finish("two\n", status=1)
    broker.process.send_signal(signal.SIGCONT)
    expect_match("1 more may or may not be stored", producer.stderr)


def no_broker(context: Context) -> None:
    address = f"127.0.0.1:{free_port()}"
    ottla = Program(context, "--bootstrap-server", address, "--timeout", "1h")
    for args in (["topic", "list"], ["produce", "t"], ["consume", "t"], ["cluster", "status"]):
        ottla.expect_refusal(*args, stdin="one\n", saying=f"{address}.*--bootstrap-server")


def bad_arguments(context: Context) -> None:
    """Bad arguments are reported, with status 2, before any connection is attempted."""
    ottla = Program(context, "--bootstrap-server", f"127.0.0.1:{free_port()}")
    for args, named in (
        (["consume", "t", "--from", "yesterday"], "10m ago"),
        (["consume", "t", "--group", "g", "--partition", "0"], "--partition"),
        (["produce", "t", "--key", "k", "--key-separator", ":"], "--key-separator"),
        (["produce", "t", "--compression", "brotli"], "zstd"),
        (["topic", "create", "t", "--config", "retention.ms"], "="),
        (["topic", "alter", "t"], "--partitions"),
        (["topic", "list", "--timeout", "soon"], "--timeout"),
        (["topic", "list", "--command-config", "missing.properties"], "missing.properties"),
        (["group", "reset", "g"], "--to"),
        (["acl", "add", "--user", "u", "--operation", "read"], "--topic"),
    ):
        expect_match(named, ottla.finished(*args, status=2).stderr)
