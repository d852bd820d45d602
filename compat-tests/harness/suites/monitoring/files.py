"""Checks of the files in grafana/ that need no running broker."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.paths import REPOSITORY
from harness.toolchain import call, python_environment

GRAFANA = REPOSITORY / "grafana"
PROMETHEUS = GRAFANA / "prometheus"
REFERENCE = REPOSITORY / "docs" / "metrics.md"


def rules(context: Context) -> None:
    alerts, tests = PROMETHEUS / "alerts.yaml", PROMETHEUS / "alerts.test.yaml"
    call(["promtool", "check", "config", PROMETHEUS / "prometheus.yaml"])
    call(["promtool", "check", "rules", "--lint-fatal", alerts])
    call(["promtool", "test", "rules", tests])
    names = _found(r"- alert: (\w+)", alerts)
    expect(bool(names), "found no alerts")
    expect_equal(_found(r"alertname: (\w+)", tests), names, "the alerts that have a test")
    expect_equal(_found(r"\| `(Ottla\w+)`", REFERENCE), names, "the alerts in docs/metrics.md")


def compose(context: Context) -> None:
    for name, count in (("compose.yaml", 1), ("compose-cluster.yaml", 3)):
        services = _yaml(GRAFANA / name)["services"]
        for service in services.values():
            for port in service.get("ports", []):
                expect(port.startswith("127.0.0.1:"), f"{name} publishes {port} beyond loopback")
            for source in _mounts(service).values():
                expect(source[0] != "." or (GRAFANA / source).exists(), f"{source} is missing")
        nodes = {host: service for host, service in services.items() if "build" in service}
        expect_equal(len(nodes), count, f"the nodes in {name}")
        targets = _yaml(GRAFANA / _mounts(services["prometheus"])["/etc/prometheus/targets.yaml"])
        expect_equal(targets, [{"targets": [f"{host}:9404" for host in nodes]}], "the targets")
        for host, service in nodes.items():
            _check_node(context, host, service)


def _check_node(context: Context, host: str, service: Any) -> None:
    env = {**service.get("environment", {}), "OTTLA_IN_CONTAINER": "true"}
    process = context.processes.start(host, [context.ottla, "config", "check"], env)
    process.finish()
    complaints = re.findall(r"(?:Warning|Ignored):.*", process.stdout) + process.stderr.splitlines()
    # Allow the warning about an open listener: the compose file publishes its port only on
    # loopback.
    others = [each for each in complaints if "is open beyond this machine" not in each]
    expect_equal(others, [], f"complaints about {host}'s settings")
    (volume,) = _mounts(service)
    expect_match(re.escape(volume), process.stdout)
    if "KAFKA_ADVERTISED_LISTENERS" in env:
        (published,) = (port for port in service["ports"] if port.endswith(":9092"))
        for address in (published.removesuffix(":9092"), f"{host}:19092"):
            expect_match(re.escape(address), process.stdout)


def _mounts(service: Any) -> dict[str, str]:
    """Returns the source of each of the service's mounts, keyed by its path in the container."""
    fields = (volume.split(":") for volume in service.get("volumes", []))
    return {target: source for source, target, *_ in fields}


def _found(pattern: str, path: Path) -> list[str]:
    return sorted(set(re.findall(pattern, path.read_text())))


@cache
def python_with_yaml() -> Path:
    return python_environment("monitoring", Path(__file__).with_name("requirements.txt")) / "python"


def _yaml(path: Path) -> Any:
    to_json = "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout)"
    return json.loads(call([python_with_yaml(), "-c", to_json, path]))
