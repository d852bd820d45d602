"""What depends on where the output goes: a terminal, a file or a pipe that closes."""

import json
import re

from harness.certificates import lasting_authority
from harness.expect import expect, expect_equal, wait_until
from harness.login import SCRAM_512, Login
from harness.suites.commands.site import Site
from harness.suites.commands.tty import Terminal

CONTROLS = "\x1b]0;title\x07 \x08 \x7f \x9b2J"
"""Control characters from both of Unicode's ranges, C0 and C1."""


def escapes(site: Site) -> None:
    ottla, topic, group = site.ottla, site.new_topic(), f"{site.name} {CONTROLS}"
    ottla.run("produce", topic, "--key", CONTROLS, stdin=f"é {CONTROLS} end\n")
    expect_equal(ottla.run("consume", topic), f"é {CONTROLS} end\n", "the bytes in a file")

    shown = _start(site, "consume", topic, "--key-separator", "=").finish()
    _expect_harmless(shown, "title.*=é .*title.* end")
    shown = _start(site, "consume", topic, "--json").finish()
    _expect_harmless(shown, "title")
    expect_equal(json.loads(shown)["key"], CONTROLS, "the key in JSON on a terminal")

    site.peer.commit(group, topic, 0)
    _expect_harmless(ottla.run("group", "list"), "title")
    _expect_harmless(ottla.run("group", "describe", group), "title")
    _expect_harmless(ottla.expect_refusal("group", "describe", f"{group}?", saying=""), "title")
    ottla.run("group", "delete", group)


def questions(site: Site) -> None:
    group, topic = site.name, site.new_topic()
    site.ottla.produce(topic, "one")
    site.peer.commit(group, topic, 0)
    for answer, offset in (("", 0), ("y", 1)):
        reset = _start(site, "group", "reset", group, "--to", "end")
        reset.answer("[y/N]", answer)
        reset.finish()
        expect_equal(site.peer.committed(group, topic), [offset], f"the offset after {answer!r}")

    deletion = _start(site, "topic", "delete", "__consumer_offsets")
    deletion.answer("[y/N]", "")
    expect("committed offsets" in deletion.finish(), "deleting an internal topic gives no warning")
    expect_equal(site.peer.committed(group, topic), [1], "the offset after a no")

    login = Login(lasting_authority().certificate, SCRAM_512, site.name, "typed-unseen")
    create = _start(site, "user", "create", login.user)
    for question in ("Password:", "Again:"):
        create.answer(question, login.password, hidden=True)
    expect(login.password not in create.finish(), "the terminal showed the password")
    client = site.client("CLIENT", login.java_settings())
    wait_until(lambda: client.succeeds("topic", "list"), "a login with the typed password")


def closed_pipe(site: Site) -> None:
    """Commands exit quietly when their output pipe closes.

    The topic holds more than a pipe's buffer, so `consume` is still writing when `head` exits.
    """
    topic = site.new_topic()
    site.ottla.produce(topic, *(f"{index} {'x' * 1000}" for index in range(500)))
    into_head = 'set -o pipefail; "$@" | head -c 2'
    # In this script, the pipe's reader has exited before the command starts.
    into_nothing = 'exec > >(:); wait $!; exec "$@"'
    for script, args in (
        (into_head, ["consume", topic]),
        (into_head, ["consume", topic, "--follow", "--json"]),
        (into_nothing, ["consume", topic, "--group", site.name]),
        (into_nothing, ["topic", "list"]),
        (into_nothing, ["topic", "describe", topic, "--json"]),
    ):
        command = ["bash", "-c", script, "-", *site.ottla.command(*args)]
        shell = site.context.processes.start("pipe", command)
        shell.finish()
        expect_equal(shell.stderr, "", f"the complaints of {args}")
    (committed,) = site.peer.committed(site.name, topic)
    expect_equal(committed or 0, 0, "the offset of a group that could print nothing")


def _start(site: Site, *args: str) -> Terminal:
    return Terminal(site.context, site.ottla.command(*args))


def _expect_harmless(text: str, pattern: str) -> None:
    expect(bool(re.search(pattern, text)), f"nothing matches {pattern!r} in {text!r}")
    expect_equal(re.findall("[\0-\t\v-\x1f\x7f-\x9f]", text), [], f"control characters in {text!r}")
