"""Kafka's tools set ACLs, SCRAM users and quotas, and each change must affect a client."""

import re
import time
from dataclasses import replace
from functools import partial

from harness import secured
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.login import SCRAM_256, SCRAM_512, Login, jaas
from harness.suites.security.kcat import BAD_LOGIN, DENIED, Kcat
from harness.suites.security.node import secured_node

BYTES_PER_SECOND = 20_000
FREE_SECONDS = 10
"""The quota window. A new client can send this many seconds' worth before it is throttled."""
SLOWED_SECONDS = 3


def acls(context: Context) -> None:
    with secured_node(context) as node:
        tool = partial(context.tool, node, "acls", login=secured.admin())
        app = Kcat(context, node, secured.user().librdkafka_settings())
        app.expect_refusal("shop-orders", DENIED)

        shop = ("--topic", "shop-", "--resource-pattern-type", "prefixed")
        tool("--add", "--deny-principal", "User:*", "--operation", "Write", "--topic", "shop-audit")
        tool("--add", "--allow-principal", "User:app", "--producer", *shop)
        app.wait_until_accepted("shop-orders")
        node.restart()
        app.produce("shop-orders")
        app.expect_refusal("shop-audit", DENIED)
        app.expect_refusal("other", DENIED)

        listed = tool("--list", "--topic", "shop-audit", "--resource-pattern-type", "match")
        entry = r"principal=User:(\S+), host=\*, operation=(\w+), permissionType=(\w+)"
        allowed = [("app", operation, "ALLOW") for operation in ("CREATE", "DESCRIBE", "WRITE")]
        wanted = [("*", "WRITE", "DENY"), *allowed]
        expect_equal(sorted(re.findall(entry, listed)), wanted, "the ACLs that match shop-audit")

        flags = ("--bootstrap-server", node.address, "--remove", "--force", *shop)
        attempt = context.start_tool("acls", *flags, login=secured.user())
        attempt.finish(status=1)
        expect_match("ClusterAuthorizationException", attempt.stdout + attempt.stderr)
        tool("--remove", "--force", *shop)
        app.wait_until_refused("shop-orders", DENIED)


def scram_users(context: Context) -> None:
    """Changes SCRAM credentials.

    It runs only on ottla, because Debian 12's kcat repeats its nonce, which Kafka 4 rejects.
    """
    declared = replace(secured.admin(), mechanism=SCRAM_512, password=f"first-{secured.SECRET}")
    stored = replace(declared, password=f"second-{secured.SECRET}")
    entry = jaas(SCRAM_512, user_admin=declared.password)
    with secured_node(
        context, {"listener.name.client.scram-sha-512.sasl.jaas.config": entry}
    ) as node:
        tool = partial(context.tool, node, "configs", "--user", "admin")

        def kcat(login: Login) -> Kcat:
            return Kcat(context, node, login.librdkafka_settings())

        kcat(declared).produce("t")
        credential = f"{SCRAM_512}=[iterations=8192,password={stored.password}]"
        tool("--alter", "--add-config", credential, login=declared)
        kcat(stored).wait_until_accepted("t")
        node.restart()
        kcat(declared).expect_refusal("t", BAD_LOGIN)
        kcat(replace(stored, mechanism=SCRAM_256)).expect_refusal("t", BAD_LOGIN)
        expect_match(f"'admin' are {SCRAM_512}=iterations=8192$", tool("--describe", login=stored))

        tool("--alter", "--delete-config", SCRAM_512, login=stored)
        kcat(stored).wait_until_refused("t", BAD_LOGIN)


def quotas(context: Context) -> None:
    with secured_node(context, {"allow.everyone.if.no.acl.found": "true"}) as node:
        tool = partial(context.tool, node, "configs", "--user", "app", login=secured.admin())
        app, other = (
            Kcat(context, node, login.librdkafka_settings())
            for login in (secured.user(), secured.admin())
        )
        tool("--alter", "--add-config", f"producer_byte_rate={BYTES_PER_SECOND}")
        described = f"'app' are producer_byte_rate={BYTES_PER_SECOND}"
        wait_until(lambda: described in tool("--describe"), "the quota to be described")

        expect(not _is_throttled(other), "a user with no quota was throttled")
        started = time.monotonic()
        expect(_is_throttled(app), "the client was not told of a throttle")
        seconds = time.monotonic() - started
        expect(seconds > SLOWED_SECONDS / 2, f"the quota held the client for only {seconds:.1f} s")

        tool("--alter", "--delete-config", "producer_byte_rate")
        wait_until(lambda: not _is_throttled(app), "the throttle to end")


def _is_throttled(client: Kcat) -> bool:
    """Produces more than the quota allows, and returns whether the client was throttled.

    The batches are small, since a throttle delays only the next request.
    """
    lines = f"{'x' * 999}\n" * (BYTES_PER_SECOND * (FREE_SECONDS + SLOWED_SECONDS) // 1000)
    return "throttled" in client.produce("t", lines, "-X", "batch.num.messages=5").stderr
