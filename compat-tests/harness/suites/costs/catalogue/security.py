"""Requests that authenticate, and that read or change ACLs, quotas and passwords."""

from harness.suites.costs import state
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    LONGEST_STRING,
    MOST_ELEMENTS,
    MOST_LONG_STRINGS,
    SHORT_NAME,
    Case,
    Code,
    Turn,
    case,
)
from harness.suites.costs.messages import Fields, Repeated, Request, nth, numbered


def _filter(name: str | None = None, pattern: int = state.ANY) -> Fields:
    return {
        "ResourceTypeFilter": state.ANY,
        "ResourceNameFilter": name,
        "PatternTypeFilter": pattern,
        "PrincipalFilter": None,
        "HostFilter": None,
        "Operation": state.ANY,
        "PermissionType": state.ANY,
    }


def _scram_greeting(turn: Turn) -> Request:
    """Builds a SCRAM client-first message with a long nonce.

    The broker echoes the nonce, and keeps the whole message to verify the client's proof.
    """
    greeting = f"n,,n={nth(state.USER, 0)},r=".encode() + b"r" * turn.size
    return Request("SaslAuthenticate", 2, {"AuthBytes": greeting})


_MATCH = 2

CASES = [
    Case(
        "SaslHandshake",
        "the longest name of a mechanism",
        lambda _: Request("SaslHandshake", 1, {"Mechanism": LONG_NAME}),
        ordinary_codes=[Code.UNSUPPORTED_SASL_MECHANISM],
        connections=CROWD,
        before_login=Request("ApiVersions", 0, {}),
    ),
    Case(
        "SaslAuthenticate",
        "a SCRAM nonce of N bytes",
        _scram_greeting,
        500_000,
        [Code.SASL_AUTHENTICATION_FAILED],
        connections=4 * CROWD,
        before_login=Request("SaslHandshake", 1, {"Mechanism": "SCRAM-SHA-256"}),
    ),
    case("DescribeAcls", 3, "every ACL", lambda _: _filter(), connections=CROWD),
    case(
        "DescribeAcls",
        3,
        "all that match the longest name",
        lambda _: _filter(state.GUARDED.ljust(LONGEST_STRING, "x"), _MATCH),
        connections=CROWD,
    ),
    case(
        "CreateAcls",
        3,
        "N ACLs of one resource",
        lambda turn: {
            "Creations": Repeated(state.acl("shared", numbered(turn.own("User:u"))), turn.size)
        },
        MOST_ELEMENTS,
    ),
    case(
        "CreateAcls",
        3,
        "N ACLs of different prefixes",
        lambda turn: {
            "Creations": Repeated(
                state.acl(numbered(turn.own("r")), "User:u", state.PREFIXED), turn.size
            )
        },
        MOST_ELEMENTS,
    ),
    case(
        "CreateAcls",
        3,
        "N ACLs with the longest names",
        lambda turn: {"Creations": Repeated(state.acl(LONG_NAME, turn.own("User:u")), turn.size)},
        MOST_LONG_STRINGS,
    ),
    case(
        "DeleteAcls",
        3,
        "N filters that match nothing",
        lambda turn: {"Filters": Repeated(_filter(SHORT_NAME), turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "DeleteAcls",
        3,
        "N filters that each match 2,500 ACLs",
        lambda turn: {"Filters": Repeated(_filter(state.GUARDED), turn.size)},
        MOST_ELEMENTS,
    ),
    case("DescribeClientQuotas", 1, "every quota", lambda _: {}, connections=CROWD),
    case(
        "DescribeClientQuotas",
        1,
        "one component N times",
        lambda turn: {
            "Components": Repeated({"EntityType": "user", "Match": SHORT_NAME}, turn.size)
        },
        MOST_ELEMENTS,
        Code.INVALID_REQUEST,
    ),
    case(
        "AlterClientQuotas",
        1,
        "N new users",
        lambda turn: {"Entries": Repeated(state.quota(numbered(turn.own("u"))), turn.size)},
        MOST_ELEMENTS // 3,
    ),
    case(
        "AlterClientQuotas",
        1,
        "N new users with the longest names",
        lambda turn: {
            "Entries": Repeated(state.quota(numbered(turn.own("u"), LONGEST_STRING)), turn.size)
        },
        MOST_LONG_STRINGS,
    ),
    case(
        "DescribeUserScramCredentials",
        0,
        "every user",
        lambda _: {"Users": None},
        connections=CROWD,
    ),
    case(
        "DescribeUserScramCredentials",
        0,
        "N users, most of them unknown",
        lambda turn: {"Users": Repeated({"Name": state.USER}, turn.size)},
        MOST_ELEMENTS,
        Code.RESOURCE_NOT_FOUND,
    ),
    case(
        "AlterUserScramCredentials",
        0,
        "N new users",
        lambda turn: {"Upsertions": Repeated(state.credential(numbered(turn.own("u"))), turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "AlterUserScramCredentials",
        0,
        "N new users with the longest salts",
        lambda turn: {
            "Upsertions": Repeated(state.credential(numbered(turn.own("u")), 1024), turn.size)
        },
        80_000,
    ),
]
