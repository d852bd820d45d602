"""Starts Kafka and ottla for differential/run, which compares their responses to the same requests.

The suite has one check for each of the `LAYOUTS`, such as `differential/one-node`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.broker import Broker, Ottla, Settings, free_port
from harness.check import Check, Context
from harness.cluster import Cluster, NodeSpec
from harness.expect import expect
from harness.paths import DIFFERENTIAL, KAFKA
from harness.process import Process
from harness.toolchain import call, kafka_classpath

RUN = DIFFERENTIAL / "run"
THREE_NODES = tuple(
    NodeSpec(listeners=("PLAINTEXT", "SASL_PLAINTEXT"), settings={"broker.rack": f"rack-{node}"})
    for node in (1, 2, 3)
)
OPERATOR_REQUEST = re.compile(r"differential: (stop|start) node (\d) of (\w+), then press Enter")
"""What Operator.java prints when a case needs a node to be stopped or started."""


@dataclass(frozen=True)
class Layout:
    """How the brokers of one check are set up. Layout.java has the cases of each."""

    name: str
    three_nodes: bool = False
    tiered: bool = False
    log_dirs: int = 1


LAYOUTS = (
    Layout("one-node"),
    Layout("three-nodes", three_nodes=True),
    Layout("tiered", tiered=True),
    Layout("tiered-three-nodes", three_nodes=True, tiered=True),
    Layout("log-dirs", tiered=True, log_dirs=3),
)


def select(names: Sequence[str]) -> list[Check]:
    """Returns one check for all the selected cases of a layout, so that Kafka starts only once."""
    known = [[], *([layout.name] for layout in LAYOUTS)]
    for name in names:
        expect(name.split("/")[1:2] in known, _unknown(name))
    return [check for layout in LAYOUTS for check in _select_layout(layout, names)]


def _select_layout(layout: Layout, names: Sequence[str]) -> list[Check]:
    check_name = f"differential/{layout.name}"
    flags = ["--layout", layout.name]
    whole = "differential" in names or check_name in names
    named = [name for name in names if name.startswith(f"{check_name}/")]
    if not whole and not named:
        return []
    parts = [f"{check_name}/{case}" for case in call([RUN, *flags, "--list"]).split()]
    for name in named:
        expect(any(f"{part}/".startswith(f"{name}/") for part in parts), _unknown(name))
    # With no case named, differential/run also looks for gaps in coverage and for stale entries.
    cases = [] if whole else [name.removeprefix(f"{check_name}/") for name in named]
    if not whole:
        parts = [part for part in parts if any(f"{part}/".startswith(f"{n}/") for n in named)]
    compare = _compare_three_nodes if layout.three_nodes else _compare_one_node
    run = partial(compare, layout, [*flags, *cases])
    needs = [_fetch_test_store if layout.tiered else kafka_classpath]
    return [Check(check_name, run, needs, seconds=1800, parts=parts, ottla_only=True)]


def _fetch_test_store() -> str:
    kafka_classpath()
    return call([KAFKA, "test-store"])


def _unknown(name: str) -> str:
    return f"no check is named {name}: see --list"


def _compare_one_node(layout: Layout, arguments: Sequence[str], context: Context) -> None:
    storage = _storage(layout, "ottla", context)
    settings = {**_read("broker"), **storage, "listeners": _new_listeners()}
    # The harness passes this as --data-dir, which overrides log.dirs and takes the same list.
    data = Path(storage.get("log.dirs", context.scratch / "ottla-data"))
    ottla = Ottla(context.ottla, context.processes, data, settings)
    ottla.start()
    controller = f"127.0.0.1:{free_port()}"
    listeners = f"{_new_listeners()},CONTROLLER://{controller}"
    addresses = {
        "listeners": listeners,
        "advertised.listeners": listeners,
        "controller.quorum.bootstrap.servers": controller,
    }
    storage = _storage(layout, "kafka", context)
    kafka = context.kafka({**_read("broker", "node-logins", "kafka"), **storage, **addresses})
    process = _start_comparison(context, [ottla], [kafka], arguments)
    process.follow()
    process.finish()
    ottla.stop()


def _compare_three_nodes(layout: Layout, arguments: Sequence[str], context: Context) -> None:
    settings = _read("broker", "node-logins", "three-nodes")
    ottla = context.cluster(THREE_NODES, {**settings, **_storage(layout, "ottla", context)})
    storage = _storage(layout, "kafka", context)
    kafka = context.kafka_cluster(THREE_NODES, {**settings, **_read("kafka"), **storage})
    process = _start_comparison(context, ottla.nodes, kafka.nodes, arguments)
    process.follow(partial(_serve_operator_request, process, {"ottla": ottla, "Kafka": kafka}))
    process.finish()


def _storage(layout: Layout, product: str, context: Context) -> Settings:
    """The settings for one product's remote store and log directories, which lie in `scratch`."""
    settings: dict[str, str] = {}
    if layout.tiered:
        store = context.scratch / f"{product}-store"
        store.mkdir()
        settings |= _read("tiering", f"tiering-{product}")
        if product == "kafka":
            settings["rsm.config.dir"] = str(store)
        else:
            settings["remote.storage.url"] = store.as_uri()
    if layout.log_dirs > 1:
        dirs = (context.scratch / f"{product}-dir-{n}" for n in range(layout.log_dirs))
        settings["log.dirs"] = ",".join(map(str, dirs))
    return settings


def _start_comparison(
    context: Context, ottla: Sequence[Broker], kafka: Sequence[Broker], arguments: Sequence[str]
) -> Process:
    sides = ["--ottla", _as_argument(ottla), "--kafka", _as_argument(kafka)]
    return context.processes.start("differential", [RUN, *sides, *arguments])


def _serve_operator_request(process: Process, clusters: Mapping[str, Cluster], line: str) -> None:
    """Stops or starts a node if the line asks for that, and then tells the case to go on."""
    request = OPERATOR_REQUEST.fullmatch(line)
    if request is None:
        return
    action, node_id, product = request.groups()
    node = clusters[product].node(int(node_id))
    if action == "stop":
        node.stop()
    else:
        node.start()
    process.write("\n")


def _new_listeners() -> str:
    return f"PLAINTEXT://127.0.0.1:{free_port()},SASL_PLAINTEXT://127.0.0.1:{free_port()}"


def _as_argument(nodes: Sequence[Broker]) -> str:
    """The nodes' listeners as differential/run takes them: HOST:PORT,PORT/HOST:PORT,PORT/..."""

    def addresses(node: Broker) -> str:
        listeners = dict(each.split("://") for each in node.settings["listeners"].split(","))
        return f"{listeners['PLAINTEXT']},{listeners['SASL_PLAINTEXT'].rpartition(':')[2]}"

    return "/".join(map(addresses, nodes))


def _read(*stems: str) -> Settings:
    """The settings in these .properties files of the suite. A later file wins."""
    texts = ((DIFFERENTIAL / f"{stem}.properties").read_text() for stem in stems)
    lines = (line.strip() for text in texts for line in text.splitlines())
    pairs = (line.split("=", 1) for line in lines if line and not line.startswith("#"))
    return {key.strip(): value.strip() for key, value in pairs}
