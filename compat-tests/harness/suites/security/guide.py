"""docs/security.md, followed as its reader would. Only the ports differ."""

import os
import re
import shlex
from pathlib import Path

from harness.broker import Settings, free_port
from harness.check import Context
from harness.cluster import NodeSpec
from harness.expect import expect, expect_equal, expect_match
from harness.jvm import tool_options
from harness.login import SCRAM_512, Login
from harness.metadata import wait_for_partitions
from harness.paths import KAFKA, REPOSITORY
from harness.suites.security.kcat import Kcat

GUIDE = REPOSITORY / "docs" / "security.md"
PRELUDE = """
set -euo pipefail
trap 'kill $! || :' EXIT
"""
ENDING = """
trap - EXIT
kill $!
wait $!
"""
"""Stops the broker that the guide leaves running in the background."""


def follow(context: Context) -> None:
    home = context.scratch / "home"
    home.mkdir()
    script = "".join(_blocks("sh", GUIDE.read_text())).replace(":9092", f":{free_port()}")
    env = {
        "PATH": f"{_programs(context, script)}:{os.environ['PATH']}",
        "KAFKA_OPTS": tool_options(),
        "OTTLA_HTTP_LISTEN": "127.0.0.1:0",
    }
    command = ["env", "-C", str(home), "bash", "-c", PRELUDE + script + ENDING]
    shell = context.processes.start("guide", command, env)
    shell.finish()
    expect_match("^hello$", shell.stdout)

    server = (home / "server.properties").read_text()
    for addition in _blocks("properties", GUIDE.read_text()):
        file = context.scratch / "extended.properties"
        file.write_text(server + addition)
        check = ["env", "-C", str(home), str(context.ottla), "config", "check", f"--config={file}"]
        process = context.processes.start("config-check", check)
        process.finish()
        expect_equal(re.findall("(?:Warning|Ignored):.*", process.stdout), [], "complaints")

    (addition,) = _blocks(
        "properties", GUIDE.read_text().split("## A cluster")[1].split("\n## ")[0]
    )
    _expect_cluster(context, home, _parse(server + addition))


def _expect_cluster(context: Context, home: Path, settings: Settings) -> None:
    """Runs three nodes with the guide's settings.

    The harness supplies their ids and ports. All use localhost, which is the host that the guide's
    certificate names.
    """
    spec = NodeSpec(host="localhost", prefix=["env", "-C", home], listeners=["SASL_SSL"])
    shared = {key: value for key, value in settings.items() if key not in ("node.id", "listeners")}
    cluster = context.cluster([spec] * 3, shared)
    password = expect_match('user_admin="(.+?)"', settings["sasl.jaas.config"])[1]
    admin = Login(home / "ca.crt", SCRAM_512, "admin", password)
    Kcat(context, cluster, admin.librdkafka_settings()).produce("t")
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 3), "three replicas", admin)


def _programs(context: Context, script: str) -> Path:
    """Returns a directory for PATH, with ottla and the Kafka tools that `script` calls."""
    folder = context.scratch / "bin"
    folder.mkdir()
    (folder / "ottla").symlink_to(context.ottla)
    for name in set(re.findall(r"kafka-([a-z-]+)\.sh", script)):
        tool = folder / f"kafka-{name}.sh"
        tool.write_text(f'#!/bin/sh\nexec {shlex.quote(str(KAFKA))} tool {name} "$@"\n')
        tool.chmod(0o755)
    return folder


def _blocks(language: str, text: str) -> list[str]:
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    expect(bool(found), f"the guide lacks a block of {language}")
    return found


def _parse(properties: str) -> Settings:
    lines = properties.replace("\\\n", "").splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
