"""The nodes' password, user and certificates change, and no send fails or stalls."""

from collections.abc import Callable
from functools import partial

from harness.broker import Settings
from harness.certificates import Authority
from harness.check import Check, Context
from harness.expect import expect
from harness.login import PLAIN, SCRAM_512
from harness.matrix import LIBRDKAFKA
from harness.suites.operations.rolling import (
    AUTHORIZER,
    NODE_LOGIN,
    SECURED,
    RollingCluster,
    Stage,
    wait_for_log,
)

OLD, NEW = NODE_LOGIN["password"], "second-secret"
NEW_LOGIN = {"username": "node", "password": NEW, "user_node": NEW}


def _under_load(context: Context, protocol: str, mechanism: str, stage: Stage) -> RollingCluster:
    site = RollingCluster(context, protocol, mechanism)
    site.start(stage)
    site.create_topic(SECURED)
    site.write_through(SECURED)
    return site


def password(mechanism: str, context: Context) -> None:
    site = _under_load(context, "SASL_PLAINTEXT", mechanism, Stage())
    site.roll(Stage(login={**NEW_LOGIN, "previous_password": OLD}))
    site.roll(Stage(login=NEW_LOGIN))

    stale = site.nodes[0]
    stale.stop()
    stale.settings = site.settings(stale, Stage())
    stale.launch()
    wait_for_log(stale, "it refuses the user name or the password")
    expect(not stale.is_ready(), "a node with the retired password is ready")
    stale.stop()
    site.start(Stage(login=NEW_LOGIN))
    site.finish()


def stored_password(context: Context) -> None:
    """The stored credential changes first, while every node still has the old password."""
    site = RollingCluster(context, "SASL_SSL")
    site.start(Stage())
    site.create_topic(SECURED)
    site.ottla(SECURED, "user", "create", "node", stdin=f"{NEW}\n")
    site.cluster.restart()
    site.write_through(SECURED)
    site.roll(Stage())
    wait_for_log(site.nodes[0], 'the stored SCRAM password of "node" is not the one')
    site.roll(Stage(login={**NEW_LOGIN, "previous_password": OLD}))
    site.roll(Stage(login=NEW_LOGIN))
    site.finish()


def second_user(mechanism: str, more: Settings, context: Context) -> None:
    site = _under_load(context, "SASL_PLAINTEXT", mechanism, Stage(more=more))
    both = {**more, "super.users": "User:admin;User:node;User:successor"}
    successor = {"username": "successor", "password": NEW, "user_successor": NEW}
    site.roll(Stage(login={**NODE_LOGIN, "user_successor": NEW}, more=both))
    site.roll(Stage(login={**successor, "user_node": OLD}, more=both))
    site.roll(Stage(login=successor, more=more))
    site.finish()


def certificates(context: Context) -> None:
    """The nodes move to another certificate authority."""
    site = _under_load(context, "SSL", SCRAM_512, Stage())
    second = Authority(context.scratch / "second-ca")
    both = context.scratch / "both.crt"
    both.write_text(site.authority.certificate.read_text() + second.certificate.read_text())
    site.trusted = both
    site.roll(Stage())
    site.admin = second.issue("admin")
    site.write_through(SECURED)
    site.certificates = {node.id: second.issue(f"n{node.id}") for node in site.nodes}
    site.roll(Stage())
    site.trusted = second.certificate
    site.roll(Stage())
    site.finish()


def checks() -> list[Check]:
    runs: dict[str, Callable[[Context], None]] = {
        "password/plain": partial(password, PLAIN),
        "password/scram": partial(password, SCRAM_512),
        "password/stored": stored_password,
        "second-user/plain": partial(second_user, PLAIN, {}),
        "second-user/scram-with-authorizer": partial(second_user, SCRAM_512, AUTHORIZER),
        "certificates": certificates,
    }
    return [
        Check(f"operations/rotation/{name}", run, (LIBRDKAFKA.build,), ottla_only=True)
        for name, run in runs.items()
    ]
