"""`ottla import`, on directories that Apache Kafka wrote."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.faults.programs import build_python
from harness.suites.disks.filesystems import require_mounts
from harness.suites.importing import clusters, one_node, queues, zookeeper
from harness.suites.importing.clients import build_java
from harness.suites.importing.source import EARLIER, OLDEST, fetch
from harness.suites.queues.programs import JAVA_NEEDS
from harness.toolchain import kafka_classpath, require


def checks() -> list[Check]:
    return [
        _check("one-node", one_node.newest, require_mounts, partial(require, "prlimit")),
        Check("importing/queues", queues.unfinished_work, JAVA_NEEDS, 400, ottla_only=True),
    ]


def variants() -> list[Check]:
    """Returns the checks that are too slow for the default run. See compat-tests/importing/run."""
    kcat = partial(require, "kcat")
    return [
        *(_check(f"kafka-{r}", partial(one_node.earlier, r), partial(fetch, r)) for r in EARLIER),
        _check("from-zookeeper", zookeeper.migrated, kcat, partial(fetch, OLDEST)),
        Check("importing/earlier-import", queues.earlier_import, JAVA_NEEDS, 400, ottla_only=True),
        _check("several-directories", one_node.several_directories),
        _check("kept-layout", one_node.kept_layout),
        _check("killed", one_node.killed),
        _check("three-nodes", clusters.combined, kcat),
        _check("dedicated-controller", clusters.dedicated, kcat),
    ]


def _check(name: str, run: Callable[[Context], None], *needs: Callable[[], object]) -> Check:
    needs = (kafka_classpath, build_python, build_java, *needs)
    return Check(f"importing/{name}", run, needs, seconds=400, ottla_only=True)
