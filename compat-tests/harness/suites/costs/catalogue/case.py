"""What an entry of the catalogue is, and the sizes that the default limits allow."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from harness.suites.costs.messages import Fields, Request, numbered
from harness.suites.costs.peer import Peer
from harness.suites.costs.state import State

MOST_ELEMENTS = 400_000
"""About as many array elements as request.max.decoded.bytes allows.

It counts 256 bytes for each element, plus the element's strings.
"""
LONGEST_STRING = 32_767
MOST_LONG_STRINGS = 3000
"""About as many strings of the greatest length as fit in socket.request.max.bytes."""
MOST_BYTES = 99 << 20
LONG_NAME = numbered("long-", LONGEST_STRING)
SHORT_NAME = numbered("n")


class Code(IntEnum):
    """Errors that a costly request may get for reasons other than its cost."""

    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    INVALID_TOPIC = 17
    UNKNOWN_MEMBER_ID = 25
    UNSUPPORTED_SASL_MECHANISM = 33
    UNSUPPORTED_VERSION = 35
    INVALID_PARTITIONS = 37
    INVALID_REPLICA_ASSIGNMENT = 39
    INVALID_CONFIG = 40
    INVALID_REQUEST = 42
    CONCURRENT_TRANSACTIONS = 51
    LOG_DIR_NOT_FOUND = 57
    SASL_AUTHENTICATION_FAILED = 58
    DELEGATION_TOKEN_NOT_FOUND = 62
    GROUP_ID_NOT_FOUND = 69
    ELECTION_NOT_NEEDED = 84
    RESOURCE_NOT_FOUND = 91
    INVALID_UPDATE_VERSION = 95
    UNKNOWN_TOPIC_ID = 100
    BROKER_ID_NOT_REGISTERED = 102
    INCONSISTENT_CLUSTER_ID = 104
    TRANSACTIONAL_ID_NOT_FOUND = 105
    FENCED_MEMBER_EPOCH = 110
    INVALID_RECORD_STATE = 121
    REBOOTSTRAP_REQUIRED = 129
    CONTROLLER_ID_NOT_REGISTERED = 136


class Turn(NamedTuple):
    """What one connection's request is built from."""

    size: int
    connection: int
    state: State

    def own(self, name: str, length: int = 0) -> str:
        """Returns a name that is unique to this connection and request size."""
        return f"{name}-{self.size}-{self.connection}-".ljust(length, "x")


@dataclass(frozen=True)
class Case:
    api: str
    shape: str
    """Describes the request, with N for its size."""
    build: Callable[[Turn], Request]
    size: int = 1
    """The first size to try. It is halved for as long as the broker refuses the request."""
    ordinary_codes: Collection[Code] = ()
    """Error codes that the request is expected to get. Any other counts as a refusal."""
    connections: int = 4
    before_login: Request | None = None
    """A request to send first. If it is set, both go unauthenticated to a SASL listener."""
    logs_in: bool = False
    """Whether each connection first logs in as the owner of the state's delegation tokens."""
    preparation: Callable[[Peer], object] | None = None
    """Adds to the state what only this case needs. It is not measured."""
    opening: Callable[[Turn], Request] | None = None
    """A request that each connection sends first, such as the one that opens its share session."""


def case(
    api: str,
    version: int,
    shape: str,
    fields: Callable[[Turn], Fields],
    size: int = 1,
    *ordinary_codes: Code,
    connections: int = 4,
    **more: Any,
) -> Case:
    def build(turn: Turn) -> Request:
        return Request(api, version, fields(turn))

    return Case(api, shape, build, size, ordinary_codes, connections, **more)


CROWD = 32
"""How many connections send a small request that has a large response."""
