"""Checks the metrics, and the dashboard and alerts in grafana/, with a real Prometheus."""

from functools import partial

from harness.check import Check
from harness.matrix import LIBRDKAFKA
from harness.suites.monitoring import files, scraped, telemetry
from harness.suites.queues.programs import JAVA_NEEDS
from harness.toolchain import require


def checks() -> list[Check]:
    promtool = partial(require, "promtool")
    programs = (promtool, partial(require, "prometheus"), partial(require, "kcat"))
    needs = (*programs, LIBRDKAFKA.build, *JAVA_NEEDS)
    return [
        Check("monitoring/rules", files.rules, [promtool], ottla_only=True),
        Check("monitoring/compose", files.compose, [files.python_with_yaml], ottla_only=True),
        Check("monitoring/one-node", scraped.one_node, needs, ottla_only=True),
        Check("monitoring/cluster", scraped.three_nodes, needs, ottla_only=True),
        *telemetry.checks(),
    ]
