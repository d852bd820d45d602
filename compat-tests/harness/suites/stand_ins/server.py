"""kafka-storage and kafka-server-start, with which a custom entry point starts a node."""

from harness.broker import Settings, free_port
from harness.check import Context
from harness.expect import expect_equal
from harness.login import SCRAM_256, jaas
from harness.suites.stand_ins.comparison import Case, Target, comparing

_ID = "c3RhbmQtaW5zLWNsdXN0ZQ"
_OTHER_ID = "YW5vdGhlci1jbHVzdGVyIQ"
_STORAGE = f"""
    @ random-uuid
    @ format -t {_ID} -c $static
    @ format -t {_ID} -c $static => fails
    @ format -t {_ID} -c $static --ignore-formatted
    @ format -t {_OTHER_ID} -c $static -g => fails only in Kafka
    @ format --cluster-id={_ID} --config=$dynamic --standalone
    @ format -c $static => fails
    @ format -t {_ID} -c $data/missing.properties => fails
"""


def storage(context: Context) -> None:
    twins = _node_files(context, "kafka"), _node_files(context, "ottla")
    with comparing(context) as comparison:
        comparison.changes("storage", twins, _STORAGE)


_FORMAT = f"""
    @ format -t {_ID} -c $dynamic --standalone --add-scram '{SCRAM_256}=[name=ann,password=secret]'
"""
_START = Case(
    "server-start", "@ $dynamic --override num.partitions=3 --override log.retention.hours=1"
)


def server_start(context: Context) -> None:
    """Kafka and ottla are formatted and started by the same commands, and then look the same."""
    twins = _node_files(context, "kafka"), _node_files(context, "ottla")
    login = f"--command-config {context.properties('ann', _scram_login('secret'))}"
    impostor = f"--command-config {context.properties('impostor', _scram_login('wrong'))}"
    with comparing(context) as comparison:
        comparison.changes("storage", twins, _FORMAT)
        kafka = comparison.start_kafkas(_START, twins[0])
        ottla = comparison.start_ours(_START, twins[1])
        # Kafka's tools wait for the nodes to start.
        comparison.same_state("cluster", twins, f"@ cluster-id -b $server {login}")
        comparison.same_state("topics", twins, f"{login} --create --topic t")
        comparison.same_state("get-offsets", twins, f"{login} --topic t")
        comparison.same_state("configs", twins, f"{login} --describe --entity-type users")
        comparison.changes("get-offsets", twins, f"{impostor} --topic t => fails")
        kafka.kill()
        expect_equal(ottla.terminate(), 0, "ottla's exit status on SIGTERM")
        comparison.changes("server-start", twins, "@ => fails\n@ $data/missing.properties => fails")


def _node_files(context: Context, name: str) -> Target:
    """Writes the properties of a single node, with a `$static` and with a `$dynamic` quorum."""
    server = f"127.0.0.1:{free_port()}"
    controller = f"127.0.0.1:{free_port()}"
    data = context.scratch / f"{name}-data"
    common = {
        "process.roles": "broker,controller",
        "node.id": "1",
        "num.partitions": "2",
        "http.listen": "127.0.0.1:0",
        "listeners": f"SASL_PLAINTEXT://{server},CONTROLLER://{controller}",
        "listener.security.protocol.map": "SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": SCRAM_256,
        "sasl.mechanism.inter.broker.protocol": SCRAM_256,
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": _jaas("secret"),
    }
    quorums = {
        "static": {"controller.quorum.voters": f"1@{controller}"},
        "dynamic": {"controller.quorum.bootstrap.servers": controller},
    }
    values = {"server": server, "data": str(data)}
    for kind, quorum in quorums.items():
        settings = {**common, **quorum, "log.dirs": str(data / kind)}
        values[kind] = str(context.properties(f"{name}-{kind}", settings))
    return values


def _scram_login(password: str) -> Settings:
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": SCRAM_256,
        "sasl.jaas.config": _jaas(password),
    }


def _jaas(password: str) -> str:
    return jaas(SCRAM_256, username="ann", password=password)
