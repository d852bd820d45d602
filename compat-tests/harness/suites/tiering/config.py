"""`ottla config check` and the start of a node say whether the store works."""

from pathlib import Path

from harness.broker import Settings, free_port
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.process import Process
from harness.suites.commands.program import expect_soon
from harness.suites.disks.server import wait_for_log
from harness.suites.tiering.ledger import Ledger
from harness.suites.tiering.seaweed import clean_environment
from harness.suites.tiering.site import Site, Sites, metric_values, with_store

_ABOUT_THE_STORE = r"(?i)\bstore\b|remote\.storage|s3://"
_WRONG_SECRET = "not-the-secret-of-this-store"


def working(context: Context) -> None:
    with with_store(context) as sites:
        store = sites.store
        expect_match(store.url(), _check(sites, store.settings(), is_valid=True))
        requests = store.proxy.traffic().requests
        used = {(method, bool(key)) for method, key in requests}
        expect({("PUT", True), ("GET", True), ("GET", False)} <= used, f"it tried only {used}")
        expect_equal(store.bucket.sizes(), {}, "what the check has left in the store")

        # This time the keys, the endpoint and the region are in the AWS_* variables.
        only_url = {"remote.log.storage.system.enable": "true", "remote.storage.url": store.url()}
        store.proxy.reset_traffic()
        sites.ottla.run("config", "check", *_flags(context, only_url))
        expect(bool(store.proxy.traffic().requests), "the check has not tried the store")

        site = sites.one_node("node")
        site.start()
        wait_for_log(site.nodes[0], "INFO", _ABOUT_THE_STORE)
        _expect_state(site, is_up=True)


def broken(context: Context) -> None:
    """The check fails and says why. A node starts all the same, warns, and takes records."""
    closed = f"http://127.0.0.1:{free_port()}"
    cases = {
        "wrong-secret": ("secret.access.key", _WRONG_SECRET, "signature|secret|keys|403"),
        "missing-bucket": ("url", "s3://missing/tiered", "s3://missing|bucket"),
        "closed-port": ("endpoint", closed, "refused|connect"),
    }
    with with_store(context) as sites:
        for name, (setting, value, reason) in cases.items():
            settings = {**sites.store.settings(), f"remote.storage.{setting}": value}
            expect_match(f"(?i){reason}", _check(sites, settings, is_valid=False))
            site = sites.one_node(name, settings)
            site.start()
            wait_for_log(site.nodes[0], "WARN|ERROR", _ABOUT_THE_STORE, f"(?i){reason}")
            ledger = Ledger(site.create_topic("events"))
            ledger.fill(site, 2)
            _expect_state(site, is_up=False)
            ledger.audit(site)
            site.stop()
        expect_equal(sites.store.bucket.sizes(), {}, "the objects in the store")


def no_keys(context: Context) -> None:
    """Settings without keys are refused before any connection is attempted.

    An S3 library that has no keys asks a cloud's metadata service for some. So that a fault in
    ottla cannot reach one, it runs in a network namespace that has only a loopback interface.
    """
    endpoint = f"http://127.0.0.1:{free_port()}"
    settings = {
        "remote.log.storage.system.enable": "true",
        "remote.storage.url": "s3://ottla/tiered",
        "remote.storage.endpoint": endpoint,
    }
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    environment = [*clean_environment(), f"AWS_METADATA_ENDPOINT={endpoint}"]
    for command in ["config", "check"], ["serve", "--stop-with-stdin"]:
        trace = context.scratch / f"{command[0]}.trace"
        traced: list[str | Path] = ["strace", "--follow-forks", "--trace=connect", "-o", trace]
        ottla = [context.ottla, *command, *_flags(context, settings)]
        process = context.processes.start(command[0], [*isolated, *environment, *traced, *ottla])
        process.close_input()
        expect(
            process.exit_status() > 0, f"`ottla {command[0]}` has accepted settings without keys"
        )
        expect_match(r"remote\.storage\.access\.key\.id|AWS_ACCESS_KEY_ID", process.stderr)
        calls = expect_match(r"(?s).*exited with", trace.read_text())[0]
        expect("AF_INET" not in calls, f"`ottla {command[0]}` has tried to connect:\n{calls}")


def _check(sites: Sites, settings: Settings, is_valid: bool) -> str:
    """Runs `config check` with no store in its environment, and returns all that it printed."""
    context = sites.context
    command = [*clean_environment(), context.ottla, "config", "check", *_flags(context, settings)]
    process = context.processes.start("config-check", command)
    expect_equal(process.exit_status() == 0, is_valid, "whether `config check` succeeded")
    return _without_secrets(process, sites.store.keys.secret)


def _expect_state(site: Site, is_up: bool) -> None:
    [node] = site.nodes
    expect_soon(lambda: metric_values(node, "ottla_remote_store_up"), [float(is_up)], "the metric")
    expect_soon(lambda: "remote_store_failing" in site.findings(), not is_up, "the check's finding")
    _without_secrets(node.process, site.store.keys.secret)


def _without_secrets(process: Process, secret: str) -> str:
    """Returns what a process has printed, which must not hold a secret key."""
    output = process.stdout + process.stderr
    expect(secret not in output and _WRONG_SECRET not in output, f"{process.name} shows the secret")
    return output


def _flags(context: Context, settings: Settings) -> list[str | Path]:
    flags = [word for item in settings.items() for word in ("--set", "=".join(item))]
    return ["--data-dir", context.scratch / "unused", *flags]
