"""The systemd unit. No systemd runs it here: its tools read it, and its command runs by itself."""

import os
import re
import shutil
import signal
import socket
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.paths import REPOSITORY
from harness.process import Process
from harness.toolchain import call

FOLDER = REPOSITORY / "deploy/systemd"
UNIT = FOLDER / "ottla.service"
MOST_EXPOSURE = 20
"""On the scale of `systemd-analyze security`, where 100 is a unit with no protection."""
PREPARE = """
ip link set lo up
mkdir "$0/proc" "$0/dev"
mount -t proc proc "$0/proc"
for device in null random urandom; do
  touch "$0/dev/$device"
  mount --bind "/dev/$device" "$0/dev/$device"
done
exec "$@"
"""


def unit(context: Context) -> None:
    root = _install(context)
    verify = ["systemd-analyze", "verify", f"--root={root}", "--recursive-errors=no", UNIT.name]
    process = context.processes.start("verify", verify)
    process.finish()
    expect_equal(process.stdout + process.stderr, "", "the remarks of systemd-analyze")
    call(["systemd-analyze", "security", "--offline=true", f"--threshold={MOST_EXPOSURE}", UNIT])


def service(context: Context) -> None:
    """The unit's command reports ready, serves, stops cleanly, and keeps to the unit's filters."""
    root = _install(context)
    trace = context.scratch / "trace"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        (root / "run").mkdir()
        folder = os.open(root / "run", os.O_PATH)
        # The path itself may be longer than a socket's address can be.
        manager.bind(f"/proc/self/fd/{folder}/notify")
        os.close(folder)
        (root / "run/notify").chmod(0o777)
        manager.settimeout(30)

        tracer = _start(context, root, "strace", "--follow-forks", f"--output={trace}")
        expect_match("^READY=1$", manager.recv(4096).decode())
        pid = int(Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text())
        inside = ["nsenter", f"--target={pid}", "--net"]
        call([*inside, context.ottla, "health"])
        kcat = [*inside, "kcat", "-b", "127.0.0.1:9092", "-t", "orders"]
        context.processes.start("kcat", [*kcat, "-P"]).finish("one\n")
        expect_equal(call([*kcat, "-C", "-e"]), "one\n", "the records")
        os.kill(pid, signal.SIGTERM)
        expect_match("^STOPPING=1$", manager.recv(4096).decode())
        tracer.wait("the node to stop")
    expect((root / "var/lib/ottla/orders-0").is_dir(), "the topic is not in the StateDirectory")

    own_calls = trace.read_text().partition(f'execve("{_command()[0]}"')[2]
    used = set(re.findall(r"^\d+ +(\w+)\(", own_calls, re.MULTILINE))
    expect("fdatasync" in used, f"the trace has only {used}")
    expect_equal(used - _allowed_calls(), set(), "the system calls that the unit forbids")
    families = set(re.findall(r"\bsocket(?:pair)?\((\w+)", own_calls))
    allowed = set(_value("RestrictAddressFamilies").split())
    expect_equal(families - allowed, set(), "the address families that the unit forbids")


def bad_settings(context: Context) -> None:
    """A wrong setting ends the command with the status that systemd does not restart."""
    root = _install(context)
    (root / "etc/ottla/server.properties").write_text("num.partitions=many\n")
    node = _start(context, root)
    node.finish(status=int(_value("RestartPreventExitStatus")))
    expect_match("num.partitions", node.stderr)


def _install(context: Context) -> Path:
    """Installs the files under a new root, at the paths that docs/systemd.md gives."""
    root = context.scratch / "root"
    files = {
        "usr/local/bin/ottla": context.ottla,
        "etc/systemd/system/ottla.service": UNIT,
        "etc/sysusers.d/ottla.conf": FOLDER / "ottla.sysusers",
        "etc/ottla/server.properties": FOLDER / "server.properties",
    }
    for target, source in files.items():
        mode = "755" if source == context.ottla else "644"
        call(["install", "-D", f"--mode={mode}", source, root / target])
    call(["systemd-sysusers", f"--root={root}"])
    state = root / "var/lib" / _value("StateDirectory")
    call(["install", "--directory", f"--mode={_value('StateDirectoryMode')}", state])
    account = expect_match(rf"^{_value('User')}:x:(\d+):(\d+):", (root / "etc/passwd").read_text())
    shutil.chown(state, int(account[1]), int(account[2]))
    return root


def _start(context: Context, root: Path, *wrapper: str) -> Process:
    """Runs ExecStart as the unit's user, who can write only to the StateDirectory."""
    isolated = ["unshare", "--net", "--mount", "sh", "-ec", PREPARE, str(root)]
    user = f"--userspec={_value('User')}:{_value('Group')}"
    entering = ["env", "-i", "NOTIFY_SOCKET=/run/notify", "/usr/sbin/chroot", user, str(root)]
    return context.processes.start("ottla", [*isolated, *wrapper, *entering, *_command()])


def _command() -> list[str]:
    return _value("ExecStart").split()


def _value(key: str) -> str:
    return expect_match(rf"^{key}=(.*)$", UNIT.read_text())[1]


def _allowed_calls() -> set[str]:
    allowed: set[str] = set()
    for line in re.findall(r"^SystemCallFilter=(.*)$", UNIT.read_text(), re.MULTILINE):
        named = _system_calls(line.removeprefix("~").split())
        allowed = allowed - named if line.startswith("~") else allowed | named
    return allowed


def _system_calls(names: list[str]) -> set[str]:
    """Expands systemd's groups, such as @system-service."""
    calls = {name for name in names if not name.startswith("@")}
    for group in set(names) - calls:
        listing = call(["systemd-analyze", "syscall-filter", group])
        calls |= _system_calls(re.findall(r"^ +(@?[-\w]+)$", listing, re.MULTILINE))
    return calls
