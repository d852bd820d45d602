"""The `user` and `acl` commands, and authentication with a client.properties."""

from dataclasses import replace
from functools import partial

from harness import secured
from harness.certificates import lasting_authority
from harness.expect import expect_equal, expect_match, wait_until
from harness.login import SCRAM_256, SCRAM_512, Login
from harness.suites.commands.peer import Peer
from harness.suites.commands.program import Program, expect_row, expect_soon
from harness.suites.commands.site import Site

PASSWORD = f"with spaces, = and ; {secured.SECRET}"


def users(site: Site) -> None:
    admin, name = _logged_in(site, secured.admin()), site.name
    login = Login(lasting_authority().certificate, SCRAM_256, name, PASSWORD)

    def mechanisms() -> list[list[str]]:
        listed = admin.json("user", "list")
        return [sorted(each["mechanisms"]) for each in listed if each["name"] == name]

    def wait_for(login: Login, admitted: bool) -> None:
        client = _logged_in(site, login)
        what = f"a login by {login.mechanism} to {'work' if admitted else 'fail'}"
        wait_until(lambda: client.succeeds("topic", "list") == admitted, what)

    admin.run("user", "create", name, stdin=f"{PASSWORD}\n")
    expect_soon(mechanisms, [[SCRAM_256, SCRAM_512]], "the user's mechanisms")
    expect_row(admin.run("user", "list"), name)
    for each in (login, replace(login, mechanism=SCRAM_512)):
        wait_for(each, admitted=True)
        Peer(site.context, site.listener("CLIENT")).log_in(each)

    admin.run("user", "create", name, "--mechanism", SCRAM_256, stdin="changed")
    changed = replace(login, password="changed")
    wait_for(changed, admitted=True)
    wait_for(login, admitted=False)

    admin.run("user", "password", name, stdin="rotated")
    for mechanism in (SCRAM_256, SCRAM_512):
        changed = replace(login, mechanism=mechanism, password="rotated")
        wait_for(changed, admitted=True)

    admin.run("user", "delete", name)
    wait_until(lambda: not mechanisms(), "the user to go")
    wait_for(changed, admitted=False)
    for verb in ("delete", "password"):
        admin.expect_refusal("user", verb, name, saying=f"{name}.*not stored.*settings")


def acls(site: Site) -> None:
    admin, topic = _logged_in(site, secured.admin()), site.new_topic()
    user, name = _logged_in(site, secured.user()), secured.user().user
    stored = partial(site.peer.ask, "acls", f"User:{name}")
    user.expect_refusal("produce", topic, stdin="refused\n", saying="ottla acl")

    add = ("acl", "add", "--user", name, "--operation")
    admin.run(*add, "read,write", "--topic", topic[:-1], "--prefixed")
    admin.run(*add, "read", "--group", topic, "--host", "127.0.0.1")
    admin.run(*add, "idempotent-write", "--cluster")
    admin.run(*add, "all", "--transactional-id", "*", "--deny")
    expected = [
        "ALLOW IDEMPOTENT_WRITE BROKER LITERAL kafka-cluster *",
        f"ALLOW READ GROUP LITERAL {topic} 127.0.0.1",
        f"ALLOW READ TOPIC PREFIXED {topic[:-1]} *",
        f"ALLOW WRITE TOPIC PREFIXED {topic[:-1]} *",
        "DENY ALL TRANSACTIONAL_ID LITERAL * *",
    ]
    expect_soon(stored, expected, "the ACLs that another client sees")
    expect_equal(len(admin.json("acl", "list", "--user", name)), 5, "the number listed")
    on_group = {
        "principal": f"User:{name}",
        "host": "127.0.0.1",
        "permission": "allow",
        "operation": "read",
        "resource_type": "group",
        "pattern": "literal",
        "name": topic,
    }
    expect_equal(admin.json("acl", "list", "--group", topic), [on_group], "the group's ACLs")
    expect_row(admin.run("acl", "list"), f"User:{name}", topic)

    user.produce(topic, "allowed")
    expect_equal(user.values(topic, "--group", topic), ["allowed"], "what the user reads")
    user.expect_refusal("consume", topic, "--group", "another", saying="ottla acl")
    user.expect_refusal("topic", "delete", topic, saying="ottla acl")

    plan = admin.json("acl", "remove", "--group", topic)
    expect_equal(plan, {"applied": False, "acls": [on_group]}, "the plan of a removal")
    expect_equal(stored(), expected, "the ACLs after a mere plan")
    removed = admin.json("acl", "remove", "--group", topic, "--execute")
    expect_equal(removed, {"applied": True, "acls": [on_group]}, "the removal")
    expect_soon(stored, expected[:1] + expected[2:], "the other ACLs")
    admin.run("acl", "remove", "--user", name, "--execute")
    expect_soon(stored, expected[-1:], "only the denial to be left")
    admin.run("acl", "remove", "--user", name, "--deny", "--execute")
    expect_soon(stored, [], "all of the user's ACLs to go")

    starred = admin.finished("acl", "add", "--user", topic, "--operation=read", "--topic=shop-*")
    expect_match('"shop-".*--prefixed', starred.stderr)


def mutual_tls(site: Site) -> None:
    """Authenticates by client certificate, from a PKCS#12 and a PEM keystore.

    The certificate's principal is a super user.
    """
    authority, topic = lasting_authority(), site.new_topic()
    identity = authority.issue(site.name, "/CN=node")
    trust = {"security.protocol": "SSL", "ssl.truststore.type": "PEM"}
    trust["ssl.truststore.location"] = str(authority.certificate)
    stores = {
        "PKCS12": (identity.pkcs12(secured.STORE_PASSWORD), "ssl.keystore.password"),
        "PEM": (identity.pem(secured.STORE_PASSWORD), "ssl.key.password"),
    }
    for kind, (path, password_key) in stores.items():
        keys = {"ssl.keystore.type": kind, "ssl.keystore.location": str(path)}
        client = site.client("BROKER", {**trust, **keys, password_key: secured.STORE_PASSWORD})
        client.produce(topic, kind)
    expect_equal(site.ottla.values(topic), list(stores), "the records")
    # In TLS 1.3 the client is already writing when the broker rejects it, so it may see only a
    # closed connection and not the reason.
    reason = "(ssl.keystore|closed the connection)"
    site.client("BROKER", trust).expect_refusal("topic", "list", saying=reason)


def _logged_in(site: Site, login: Login) -> Program:
    return site.client("CLIENT", login.java_settings())
