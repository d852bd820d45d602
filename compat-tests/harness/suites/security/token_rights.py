"""Who may create, describe and end another user's delegation token, and what a backup keeps."""

from harness import secured
from harness.check import Context
from harness.cluster import Node
from harness.expect import expect_equal, expect_match
from harness.suites.commands.program import Program
from harness.suites.security.admin_client import JavaClient
from harness.suites.security.node import secured_node
from harness.suites.security.tokens import (
    CREATE,
    REFUSED,
    SETTINGS,
    Token,
    create_token,
    parse_tokens,
)

OPEN_SETTINGS = {**SETTINGS, "allow.everyone.if.no.acl.found": "true"}
TOOL = "delegation-tokens"


def other_users(context: Context) -> None:
    """A token is its owner's password, so the lack of an ACL must not give it to everyone."""
    with secured_node(context, OPEN_SETTINGS) as node:
        app = secured.user()

        def described() -> set[Token]:
            table = context.tool(node, TOOL, "--describe", "--owner-principal=User:ann", login=app)
            return set(parse_tokens(table, "ann"))

        def grant(operation: str) -> None:
            flags = "--user", app.user, "--operation", operation, "--token-owner", "ann"
            _as_admin(context, node).run("acl", "add", *flags)

        by_admin = create_token(context, node, secured.admin(), "ann")
        expect_equal(described(), set(), "ann's tokens, for a user with no ACL")
        flags = "--bootstrap-server", node.address, *CREATE, "User:ann"
        attempt = context.start_tool(TOOL, *flags, login=app)
        attempt.finish(status=1)
        expect_match("DelegationTokenAuthorizationException", attempt.stdout + attempt.stderr)

        grant("create-tokens")
        by_app = create_token(context, node, app, "ann")
        expect_equal(described(), {by_app}, "ann's tokens, for a user who may create them")
        grant("describe-tokens")
        expect_equal(described(), {by_app, by_admin}, "ann's tokens, for one who may describe them")


def super_user(context: Context) -> None:
    """A super user ends a token of which it is not the owner, the requester or a renewer."""
    with secured_node(context, OPEN_SETTINGS) as node:
        client = JavaClient(context)
        token = create_token(context, node, secured.user(), "app")
        client.expect_accepted(node.address, token.client_file(context))
        expire = "--expire", "--expiry-time-period", "-1", "--hmac", token.hmac
        context.tool(node, TOOL, *expire, login=secured.admin())
        client.expect_refused(node.address, token.client_file(context), REFUSED)


def restored(context: Context) -> None:
    """A node that is restored from a backup, and has the same secret key, accepts the token."""
    with secured_node(context, SETTINGS) as node:
        client = JavaClient(context)
        token = create_token(context, node, secured.user(), "app")
        backup = context.scratch / "backup"
        _as_admin(context, node).run("backup", "--to", backup)
        node.stop()
        node.wipe()
        Program(context).run("restore", "--from", backup, "--data-dir", node.data)
        node.start()
        client.expect_accepted(node.address, token.client_file(context))


def _as_admin(context: Context, node: Node) -> Program:
    file = context.properties("admin", secured.admin().java_settings())
    return Program(context, "-b", node.address, "--command-config", file)
