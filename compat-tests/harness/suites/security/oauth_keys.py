"""A broker fetches the issuer's keys through redirects and proxies, and from private servers.

Each way has a listener of its own. A token that this listener accepts shows that the keys arrived.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.certificates import Authority, keytool
from harness.check import Context
from harness.cluster import Node
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.secured import SECRET, STORE_PASSWORD
from harness.suites.security.admin_client import JavaClient, tests_ottla
from harness.suites.security.issuer import ALLOWED_URLS, Issuer, serving, validator_settings
from harness.suites.security.node import Listener, expect_not_in, published, resolving, single_node
from harness.suites.security.oauth_clients import token_file_settings
from harness.suites.security.proxy import Proxy

HIDDEN, DIRECT = "hidden.example", "direct.example"
"""Names of the issuer. A broker can resolve only the second, so the first needs the proxy."""
CLEAN = [
    f"--unset={v}"
    for s in ("http", "https", "all", "no")
    for v in (f"{s}_proxy", f"{s.upper()}_PROXY")
]
"""Flags for `env` that remove the machine's own proxy settings."""


@dataclass(frozen=True)
class Way:
    url: str
    options: Mapping[str, str] = field(default_factory=dict)
    """For the login module."""


@dataclass(frozen=True)
class Site:
    """One issuer over HTTP and over HTTPS, and a proxy that reaches both."""

    context: Context
    authority: Authority
    http: Issuer
    https: Issuer
    proxy: Proxy
    client: JavaClient
    client_file: Path

    def pem_options(self) -> dict[str, str]:
        location = str(self.authority.certificate)
        return {"ssl.truststore.type": "PEM", "ssl.truststore.location": location}

    def named_ways(self, host: str, **options: str) -> dict[str, Way]:
        label = host.partition(".")[0].upper()
        return {
            f"{label}_HTTP": Way(f"http://{host}:{self.http.server_port}/keys"),
            f"{label}_HTTPS": Way(f"https://{host}:{self.https.server_port}/keys", options),
        }

    def expect_only_hidden_was_proxied(self) -> None:
        hidden = {f"{HIDDEN}:{port}" for port in self.proxy.ports}
        expect_equal(self.proxy.targets, hidden, "the requests to the proxy")

    def start(self, ways: Mapping[str, Way], *flags: str, **variables: str) -> Node:
        """Starts a node with `flags` in KAFKA_OPTS, and logs in on each listener."""
        allowed = ALLOWED_URLS + ",".join(way.url for way in ways.values())
        variables["KAFKA_OPTS"] = " ".join([allowed, *flags])
        environment = ["env", *CLEAN, *map("=".join, variables.items())]
        prefix = [*resolving(self.context, DIRECT), *environment]
        settings: dict[str, str] = {}
        for name, way in ways.items():
            settings |= validator_settings(name, way.url, **way.options)
        node = single_node(self.context, "SASL_PLAINTEXT", settings, prefix, list(ways))
        for name in ways:
            error = self.login_error(node, name)
            expect(not error, f"the token was refused on {name}: {error}")
        if tests_ottla(self.context):
            expect_not_in(published(node), SECRET, "the output and metrics")
        return node

    def login_error(self, node: Node, listener: str) -> str:
        return self.client.error(Listener(node, listener).address, self.client_file)


@contextmanager
def _site(context: Context) -> Iterator[Site]:
    authority = Authority(context.scratch / "authority")
    identity = authority.issue("issuer", hosts=f"IP:127.0.0.1,DNS:{HIDDEN},DNS:{DIRECT}")
    with (
        serving(Issuer(context.scratch, "app")) as http,
        serving(Issuer(context.scratch, "app", identity)) as https,
        serving(Proxy(http.server_port, https.server_port)) as proxy,
    ):
        token = context.scratch / "token"
        token.write_text(http.token())
        client = JavaClient(context, {"KAFKA_OPTS": f"{ALLOWED_URLS}file:{token}"})
        file = context.properties("client", token_file_settings(token))
        yield Site(context, authority, http, https, proxy, client, file)


def redirect(context: Context) -> None:
    with _site(context) as site:
        http, https = site.http.url, site.https.url
        ways = {
            "RELATIVE": Way(f"{http}/moved?/keys"),
            "TWICE": Way(f"{http}/moved?/moved?http://{DIRECT}:{site.http.server_port}/keys"),
            "SECURE": Way(f"{https}/moved?{https}/keys", site.pem_options()),
        }
        site.start(ways)


def proxy_by_properties(context: Context) -> None:
    with _site(context) as site:
        options = site.pem_options()
        flags = [
            f"-D{scheme}.proxy{name}={value}"
            for scheme in ("http", "https")
            for name, value in (("Host", "127.0.0.1"), ("Port", site.proxy.port))
        ]
        ways = site.named_ways(HIDDEN, **options) | site.named_ways(DIRECT, **options)
        site.start(ways, *flags, "-Dhttp.nonProxyHosts=other.example|direct.*")
        site.expect_only_hidden_was_proxied()


def by_variables(context: Context) -> None:
    """ottla also reads the variables that curl and OpenSSL have made usual. Java does not."""
    with _site(context) as site:
        proxy = f"http://127.0.0.1:{site.proxy.port}"
        ways = site.named_ways(HIDDEN) | site.named_ways(DIRECT)
        variables = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": f"localhost,{DIRECT}"}
        for names in variables, {name.lower(): value for name, value in variables.items()}:
            site.proxy.targets.clear()
            site.start(ways, SSL_CERT_FILE=str(site.authority.certificate), **names).stop()
            site.expect_only_hidden_was_proxied()


def authority_by_options(context: Context) -> None:
    with _site(context) as site:
        url = f"{site.https.url}/keys"
        text = site.authority.certificate.read_text().replace("\n", " ")
        options = {
            "FILE": site.pem_options(),
            "TEXT": {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": text},
            "PKCS12": {
                "ssl.truststore.location": str(site.authority.truststore(STORE_PASSWORD)),
                "ssl.truststore.password": STORE_PASSWORD,
            },
            "JKS": {"ssl.truststore.location": str(_jks_truststore(site))},
        }
        # Kafka shares the keys between listeners that have the same URL.
        site.start({name: Way(f"{url}/{name}", each) for name, each in options.items()})


def authority_by_properties(context: Context) -> None:
    with _site(context) as site:
        ways = {"CLIENT": Way(f"{site.https.url}/keys")}
        pkcs12 = f"-Djavax.net.ssl.trustStore={site.authority.truststore(STORE_PASSWORD)}"
        site.start(ways, pkcs12, f"-Djavax.net.ssl.trustStorePassword={STORE_PASSWORD}").stop()
        site.start(ways, JAVA_TOOL_OPTIONS=f"-Djavax.net.ssl.trustStore={_jks_truststore(site)}")


def refused(context: Context) -> None:
    """Keys are not taken from an untrusted or misnamed server, or after a redirect to HTTP.

    Kafka then does not start. ottla may start, but must accept no token and must say why.
    """
    with _site(context) as site:
        good = f"{site.https.url}/keys"
        bad = {
            good: ({}, "certif"),
            good.replace("127.0.0.1", "localhost"): (site.pem_options(), "certif|name"),
            f"{site.https.url}/moved?{site.http.url}/keys": (
                site.pem_options(),
                "redirect|302|https only",
            ),
        }
        node = site.start({"CLIENT": Way(good, site.pem_options())}, ALLOWED_URLS + ",".join(bad))
        node.stop()
        for url, (options, cause) in bad.items():
            node.settings |= validator_settings("CLIENT", url, **options)
            node.launch()
            wait_until(lambda: not node.process.running or node.is_ready(), "the start to end")
            if node.process.running:
                expect(bool(site.login_error(node, "CLIENT")), f"keys were taken from {url}")
                output = node.process.stderr
                node.stop()
            else:
                output = node.expect_exit()
            expect_match(f"(?i)(warn|error|exception).*({cause})", output)
        expect_equal(site.http.paths, [], "the requests over HTTP")


def _jks_truststore(site: Site) -> Path:
    path = site.context.scratch / "trusted.jks"
    store = ["-keystore", str(path), "-storetype", "JKS"]
    keytool(STORE_PASSWORD, "-importcert", *store, "-file", site.authority.certificate)
    return path
