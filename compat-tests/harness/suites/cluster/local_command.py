"""docs/local-cluster, run as its reader would run it."""

import os
import re
import signal
from dataclasses import dataclass

from harness.broker import free_port, is_free
from harness.check import Context
from harness.driver import Driver, make_records
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.matrix import LIBRDKAFKA
from harness.metadata import partitions
from harness.paths import REPOSITORY
from harness.process import wait_while_running
from harness.suites.cluster.load import expect_log

PORT_OFFSETS = [kind + node for kind in (0, 100, 200) for node in range(3)]


@dataclass(frozen=True)
class Bootstrap:
    address: str


def local_command(context: Context) -> None:
    port, data = _first_of_free_ports(), context.scratch / "cluster"
    flags = ["--ottla", str(context.ottla), "--dir", str(data), "--port", str(port)]
    script = context.processes.start("local-cluster", [REPOSITORY / "docs/local-cluster", *flags])
    wait_while_running([script], lambda: "Ctrl-C" in script.stdout, "the cluster to be ready")
    cluster = Bootstrap(expect_match(r"Bootstrap: +(\S+)", script.stdout)[1])
    expect_equal(cluster.address, ",".join(f"127.0.0.1:{port + n}" for n in range(3)), "address")
    pids = [int(pid) for pid in re.findall(r"pid (\d+)", script.stdout)]
    expect_equal([os.getpgid(pid) for pid in pids], [script.pid] * 3, "the nodes' process groups")
    for node_id in "123":
        expect((data / node_id / "meta.properties").is_file(), f"no data in {data / node_id}")

    driver, records = Driver(context, cluster, LIBRDKAFKA), make_records(3, range(10))
    driver.create("local", 3)
    driver.produce("local", records)
    expect_equal([each.in_sync_on(1, 2, 3) for each in partitions(cluster)], [True] * 3, "in sync")

    expect_log(driver.consume("local", "first", len(records)), records, "records")

    os.kill(pids[0], signal.SIGKILL)
    wait_until(lambda: all(each.leader in (2, 3) for each in partitions(cluster)), "new leaders")
    expect_log(driver.consume("local", "second", len(records)), records, "records after a kill")

    script.expect_running()
    expect_equal(script.terminate(), 0, "the script's exit status on SIGTERM")
    expect_equal([pid for pid in pids if _exists(pid)], [], "nodes that outlived the script")


def _first_of_free_ports() -> int:
    while True:
        port = free_port()
        if all(is_free(port + offset) for offset in PORT_OFFSETS):
            return port


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
