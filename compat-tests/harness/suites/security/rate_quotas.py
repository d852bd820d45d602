"""kafka-configs limits how fast an address may connect, and a client may create partitions."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.broker import Broker
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.process import Process

LIMITED, UNLIMITED = "127.0.0.2", "127.0.0.3"
"""Loopback addresses that no other client of the broker uses."""
ATTEMPTS = 100
"""Far more than the quota window allows at one connection a second."""
API_VERSIONS_V0 = struct.pack(">ihhih", 10, 18, 0, 1, -1)


def connections(context: Context) -> None:
    broker = context.broker()
    configs = partial(context.tool, broker, "configs", "--ip", LIMITED)
    configs("--alter", "--add-config", "connection_creation_rate=1")
    described = f"'{LIMITED}' are connection_creation_rate=1.0"
    wait_until(lambda: described in configs("--describe"), "the quota to be described")
    broker.restart()

    # A client that connects in a row is only slowed down, so these connect at once.
    with ThreadPoolExecutor(ATTEMPTS) as pool:
        served = sum(pool.map(partial(_is_served, broker), [LIMITED] * ATTEMPTS))
    expect(0 < served < ATTEMPTS, f"{served} of {ATTEMPTS} connections were served under the quota")
    expect_equal(_served_in_a_row(broker, UNLIMITED), ATTEMPTS, "connections of another address")
    wait_until(partial(_is_served, broker, LIMITED), "the quota to allow a connection again")

    configs("--alter", "--delete-config", "connection_creation_rate")
    wait_until(lambda: _served_in_a_row(broker, LIMITED) == ATTEMPTS, "the quota to end")


def _served_in_a_row(broker: Broker, source: str) -> int:
    """Connects up to ATTEMPTS times, and counts the connections before the first refused one."""
    return next((count for count in range(ATTEMPTS) if not _is_served(broker, source)), ATTEMPTS)


def _is_served(broker: Broker, source: str) -> bool:
    """Whether a new connection gets a response. One that is over the quota is closed unread."""
    with socket.create_connection(("127.0.0.1", broker.port), 30, (source, 0)) as connection:
        try:
            connection.sendall(API_VERSIONS_V0)
            return bool(connection.recv(1))
        except ConnectionError:
            return False


def mutations(context: Context) -> None:
    broker = context.broker()
    configs = partial(context.tool, broker, "configs", "--client", "slow")
    topics = partial(context.tool, broker, "topics")
    as_slow = ("--command-config", context.properties("slow", {"client.id": "slow"}))
    # At this rate, the first topic puts the client in debt for longer than the check may run.
    configs("--alter", "--add-config", "controller_mutation_rate=0.001")
    described = "'slow' are controller_mutation_rate=0.001"
    wait_until(lambda: described in configs("--describe"), "the quota to be described")

    topics(*as_slow, "--create", "--topic", "first")
    for change in (
        ("--create", "--topic", "second"),
        ("--alter", "--topic", "first", "--partitions", "2"),
        ("--delete", "--topic", "first"),
    ):
        _expect_throttled(
            context.start_tool("topics", "--bootstrap-server", broker.address, *as_slow, *change)
        )
    topics("--create", "--topic", "by-another-client")

    configs("--alter", "--delete-config", "controller_mutation_rate")
    wait_until(lambda: described not in configs("--describe"), "the quota to be removed")
    topics(*as_slow, "--create", "--topic", "second")
    expect_equal(topics("--list").split(), ["by-another-client", "first", "second"], "the topics")


def _expect_throttled(tool: Process) -> None:
    """Does not wait for the tool's exit, which its throttled connection can hold up."""
    refusal = "ThrottlingQuotaExceededException"
    wait_until(lambda: refusal in tool.stderr or not tool.running, f"{tool.name} to be refused")
    expect_match(refusal, tool.stderr)
    tool.kill()
