"""kafka-delegation-tokens manages tokens, and Kafka's Java client logs in with them (KIP-48)."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import secured
from harness.broker import Endpoint
from harness.check import Context
from harness.cluster import Cluster
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.login import SCRAM_256, SCRAM_512, Login, jaas
from harness.suites.commands.program import Program
from harness.suites.security.admin_client import JavaClient
from harness.suites.security.kcat import Kcat
from harness.suites.security.node import expect_not_in, published

SETTINGS = {
    "delegation.token.secret.key": f"tokens-{secured.SECRET}",
    "delegation.token.expiry.check.interval.ms": "500",
}
CREATE = "--create", "--max-life-time-period", "-1", "--owner-principal"
REFUSED = "SaslAuthenticationException"


@dataclass(frozen=True)
class Token:
    id: str
    hmac: str

    def client_file(self, context: Context, mechanism: str = SCRAM_256) -> Path:
        """Writes the settings of a Java client that logs in with this token."""
        login = jaas(mechanism, username=self.id, password=self.hmac, tokenauth="true")
        settings = {"sasl.mechanism": mechanism, "sasl.jaas.config": login}
        name = f"token-{self.id}-{mechanism}"
        return context.properties(name, {**secured.user().java_settings(), **settings})


def life_cycle(context: Context) -> None:
    cluster = context.cluster([secured.NODE] * 3, {**secured.settings(), **SETTINGS})
    tool = partial(context.tool, cluster, "delegation-tokens", login=secured.user())
    describe = partial(tool, "--describe", "--owner-principal", "User:app")
    client = JavaClient(context)
    allow = ("--add", "--allow-principal", "User:app", "--producer", "--topic", "own")
    context.tool(cluster, "acls", *allow, login=secured.admin())
    revoked, lapsing = (create_token(context, cluster, secured.user(), "app") for _ in range(2))

    for token in (revoked, lapsing):
        _wait_for_logins(client, cluster, token.client_file(context), accepted=True)
    client.expect_accepted(cluster.address, revoked.client_file(context, SCRAM_512))
    mismatched = Token(revoked.id, lapsing.hmac)
    client.expect_refused(cluster.address, mismatched.client_file(context), REFUSED)
    _expect_rights_of_owner(context, cluster, revoked.client_file(context))
    expect_match("^Completed renew", tool("--renew", "--renew-time-period", "-1", *_hmac(revoked)))
    _expect_no_secrets(cluster, revoked, lapsing)

    cluster.restart()
    for node in cluster.nodes:
        client.expect_accepted(node.address, revoked.client_file(context))
    described = describe()
    for token in (revoked, lapsing):
        expect(f"{token.id} {token.hmac} User:app" in described, f"{token.id} is not described")

    tool("--expire", "--expiry-time-period", "-1", *_hmac(revoked))
    _wait_for_logins(client, cluster, revoked.client_file(context), accepted=False)
    client.expect_accepted(cluster.address, lapsing.client_file(context))
    tool("--renew", "--renew-time-period", "1", *_hmac(lapsing))
    wait_until(lambda: "number of tokens : 0" in describe(), "the lapsed token to go")
    _wait_for_logins(client, cluster, lapsing.client_file(context), accepted=False)
    _expect_no_secrets(cluster, revoked, lapsing)


def own_commands(context: Context) -> None:
    """ottla's commands log in with the file that a Java client uses for a token."""
    cluster = context.cluster([secured.NODE], {**secured.settings(), **SETTINGS})
    token = create_token(context, cluster, secured.admin(), "admin")
    ottla = Program(context, "-b", cluster.address)
    ottla.run("topic", "create", "own", "--command-config", token.client_file(context))
    wrong = Token(token.id, "wrong").client_file(context)
    ottla.expect_refusal("topic", "list", "--command-config", wrong, saying="cannot log in")


def parse_tokens(output: str, owner: str) -> list[Token]:
    """Reads the rows of the tool's table of tokens that have this owner."""
    rows = re.findall(rf"(?m)^([\w-]{{22}}) +(\S{{88}}) +User:{owner} ", output)
    return [Token(*row) for row in rows]


def create_token(context: Context, broker: Endpoint, requester: Login, owner: str) -> Token:
    output = context.tool(broker, "delegation-tokens", *CREATE, f"User:{owner}", login=requester)
    tokens = parse_tokens(output, owner)
    expect_equal(len(tokens), 1, f"the tokens in:\n{output}")
    return tokens[0]


def _hmac(token: Token) -> tuple[str, str]:
    return "--hmac", token.hmac


def _wait_for_logins(client: JavaClient, cluster: Cluster, file: Path, *, accepted: bool) -> None:
    """Waits until every node accepts or refuses the login. Nodes apply a change one by one."""

    def has_outcome(address: str) -> bool:
        error = client.error(address, file)
        return not error if accepted else REFUSED in error

    outcome = "accept" if accepted else "refuse"
    for node in cluster.nodes:
        wait_until(partial(has_outcome, node.address), f"{node.name} to {outcome} {file.name}")


def _expect_rights_of_owner(context: Context, cluster: Cluster, file: Path) -> None:
    """The holder of a token has its owner's ACLs, but cannot get further tokens."""
    flags = ("--bootstrap-server", cluster.address, "--command-config", file)
    context.start_tool("console-producer", *flags, "--sync", "--topic", "own").finish("by token\n")
    records = Kcat(context, cluster, secured.admin().librdkafka_settings()).consume("own")
    expect_equal(records, ["by token"], "the records")
    for refusal, name, *args in (
        ("TopicAuthorizationException", "topics", "--create", "--topic", "other"),
        (
            "UnsupportedByAuthentication",
            "delegation-tokens",
            "--create",
            "--max-life-time-period=1",
        ),
    ):
        attempt = context.start_tool(name, *flags, *args)
        attempt.finish(status=1)
        expect_match(refusal, attempt.stdout + attempt.stderr)


def _expect_no_secrets(cluster: Cluster, *tokens: Token) -> None:
    for node in cluster.nodes:
        text = published(node)
        for secret in (secured.SECRET, *(token.hmac for token in tokens)):
            expect_not_in(text, secret, f"{node.name}'s output and metrics")
