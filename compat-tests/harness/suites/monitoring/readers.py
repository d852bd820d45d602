"""Checks the dashboard, the alerts and docs/metrics.md against the metrics that nodes expose."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.suites.monitoring.files import GRAFANA, REFERENCE
from harness.suites.monitoring.prometheus import Prometheus, Sample, get

DASHBOARD = GRAFANA / "dashboards" / "ottla.json"


def check_dashboard(prometheus: Prometheus, choice: Mapping[str, str]) -> None:
    """Requires data from every query. Variables that are not in `choice` take their defaults."""
    dashboard = json.loads(DASHBOARD.read_text())
    values = {"__rate_interval": "1m"}

    def substituted(query: str) -> str:
        return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)

    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            name = variable["name"]
            series, label = expect_match(
                r"^label_values\((.+), (\w+)\)$", variable["query"]
            ).groups()
            found = prometheus.wait_for(substituted(series), bool, f"values of ${name}")
            values[name] = choice.get(name, variable.get("allValue", found[0].labels[label]))
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    expect(bool(panels), "the dashboard has no panels")
    for panel in panels:
        for target in panel["targets"]:
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            what = f"data for the panel {panel['title']!r}"
            prometheus.wait_for(substituted(target["expr"]), partial(_draws, legend), what)


def _draws(legend: set[str], found: list[Sample]) -> bool:
    """Whether there is a number to show, and the legend tells all series apart."""
    names = {tuple(each.labels.get(label) for label in legend) for each in found}
    distinct = not legend or (len(names) == len(found) and all(map(all, names)))
    return distinct and any(math.isfinite(each.value) for each in found)


def check_alerts(prometheus: Prometheus) -> None:
    """Every series that an alert selects exists, and no rule fails on real data."""
    (group,) = prometheus.api("rules")["groups"]
    for rule in group["rules"]:
        selectors = re.findall(r"\b(?:up\b|ottla_\w+|process_\w+)(?:{.*?})?", rule["query"])
        expect(bool(selectors), f"{rule['name']} names no metric")
        for selector in selectors:
            prometheus.wait_for(selector, bool, f"what {rule['name']} selects")
        prometheus.query(rule["query"])


def check_exposition(context: Context, prometheus: Prometheus, targets: Sequence[str]) -> None:
    """promtool passes each node's metrics, and docs/metrics.md has their types and labels."""
    types: dict[str, str] = {}
    for target in targets:
        response, text = get(target, "/metrics")
        # Prometheus 3 refuses a scrape that has no Content-Type.
        expect_match(r"^text/plain", response.getheader("Content-Type", ""))
        context.processes.start("promtool", ["promtool", "check", "metrics"]).finish(text)
        types.update(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
    rows = re.findall(r"^\| `([a-z_]+)` \| (\w+) \|(.*?)\|", REFERENCE.read_text(), re.MULTILINE)
    expect_equal(sorted(row[0] for row in rows), sorted(types), "the metrics in docs/metrics.md")
    for name, kind, labels in rows:
        expect_equal(kind, types[name], f"the documented type of {name}")
        series = f"{name}_count" if kind == "histogram" else name
        documented = {"__name__", "job", "instance", *re.findall(r"\w+", labels)}
        for sample in prometheus.wait_for(series, bool, f"a scrape with {name}"):
            expect_equal(documented, set(sample.labels), f"the documented labels of {name}")
