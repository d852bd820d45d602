"""A Prometheus server with the configuration in grafana/, but its own targets and intervals."""

import http.client
import json
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from harness.broker import free_port
from harness.check import Context
from harness.expect import Failure, expect, expect_equal
from harness.process import wait_while_running
from harness.suites.monitoring.files import PROMETHEUS


@dataclass(frozen=True)
class Sample:
    labels: dict[str, str]
    value: float


def get(address: str, path: str) -> tuple[http.client.HTTPResponse, str]:
    with closing(http.client.HTTPConnection(address, timeout=30)) as server:
        server.request("GET", path)
        response = server.getresponse()
        return response, response.read().decode()


class Prometheus:
    def __init__(self, context: Context, targets: Sequence[str]) -> None:
        self._address = f"127.0.0.1:{free_port()}"
        folder = context.scratch / "prometheus"
        shutil.copytree(PROMETHEUS, folder)
        config = folder / "prometheus.yaml"
        config.write_text(re.sub(r"_interval: \w+", "_interval: 1s", config.read_text()))
        (folder / "targets.yaml").write_text(json.dumps([{"targets": targets}]))
        flags = [
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self._address}",
        ]
        self._process = context.processes.start("prometheus", ["prometheus", *flags])
        wait_while_running([self._process], self._is_ready, "Prometheus to start")

    def _is_ready(self) -> bool:
        try:
            return get(self._address, "/-/ready")[0].status == http.client.OK
        except OSError:
            return False

    def api(self, path: str, **parameters: str) -> Any:
        response, body = get(self._address, f"/api/v1/{path}?{urlencode(parameters)}")
        expect(response.status == http.client.OK, f"Prometheus refused {parameters}: {body}")
        return json.loads(body)["data"]

    def query(self, expression: str) -> list[Sample]:
        result = self.api("query", query=expression)["result"]
        return [Sample(each["metric"], float(each["value"][1])) for each in result]

    def wait_for(
        self, expression: str, holds: Callable[[list[Sample]], bool], what: str
    ) -> list[Sample]:
        found: list[Sample] = []

        def held() -> bool:
            found[:] = self.query(expression)
            return holds(found)

        try:
            wait_while_running([self._process], held, what, seconds=40)
        except Failure as failure:
            raise Failure("\n".join(map(str, [failure, expression, *found[:10]]))) from failure
        return found

    def wait_for_values(self, expression: str, *values: float) -> list[Sample]:
        """Waits for exactly one series for each of `values`, in any order."""

        def equal(found: list[Sample]) -> bool:
            return sorted(each.value for each in found) == sorted(values)

        return self.wait_for(expression, equal, f"the values {list(values)}")

    def stop(self) -> None:
        expect_equal(self._process.terminate(), 0, "Prometheus's exit status on SIGTERM")
