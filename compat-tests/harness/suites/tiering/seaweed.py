"""SeaweedFS as an S3 server on loopback, with one bucket and keys of its own."""

import json
import os
import secrets
from functools import cache
from pathlib import Path

from harness.broker import free_port
from harness.process import Processes, wait_while_running
from harness.suites.tiering.bucket import Bucket, Keys
from harness.toolchain import cached, call

PACKAGE = "seaweedfs=4.09"
"""Release 4.18 stalls every write for about 15 seconds after its start."""
BUCKET = "ottla"


@cache
def program() -> Path:
    """Installs SeaweedFS from conda-forge, and returns its program."""

    def install(folder: Path) -> None:
        where = ["--prefix", str(folder / "env"), "--override-channels", "--channel=conda-forge"]
        call(["micromamba", "create", "--yes", "--quiet", *where, PACKAGE])

    return cached("seaweedfs", [], install, PACKAGE) / "env" / "bin" / "weed"


def clean_environment() -> list[str]:
    """Returns a command prefix that hides the caller's own AWS account and HTTP proxies."""
    names = [name for name in os.environ if name.startswith("AWS_") or "_PROXY" in name.upper()]
    return ["env", *(f"--unset={name}" for name in names)]


class Seaweed:
    """Starts the server on the new directory `data`, and waits until its bucket takes writes."""

    def __init__(self, processes: Processes, data: Path) -> None:
        servers = ("master", "volume", "filer", "s3")
        self._ports = {f"{s}.{p}": free_port() for s in servers for p in ("port", "port.grpc")}
        self.port = self._ports["s3.port"]
        self.keys = Keys("ottla", secrets.token_hex(16))
        """They give no right to create a bucket. For an administrator, SeaweedFS would create a
        missing bucket at the first write, which S3 does not."""
        self.bucket = Bucket(self.port, BUCKET, self.keys)
        self._administrator = Keys("administrator", secrets.token_hex(16))
        data.mkdir(parents=True)
        command = [*clean_environment(), str(program()), "server", *self._flags(data)]
        self.process = processes.start("seaweedfs", command)
        wait_while_running([self.process], self._takes_writes, "SeaweedFS to start")

    def stop(self) -> None:
        """Kills the server, whose data is of no further use, and removes its Unix sockets."""
        self.process.kill()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def _flags(self, data: Path) -> list[str]:
        identities = [
            _identity(self._administrator, "Admin"),
            _identity(self.keys, "Read", "Write", "List"),
        ]
        (data / "s3.json").write_text(json.dumps({"identities": identities}))
        return [
            f"-dir={data}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            *(f"-{name}={port}" for name, port in self._ports.items()),
            "-master.peers=none",
            "-master.telemetry=false",
            "-volume.max=32",
            "-volume.minFreeSpace=200MiB",
            "-s3",
            f"-s3.config={data / 's3.json'}",
            "-s3.port.iceberg=0",
        ]

    def _takes_writes(self) -> bool:
        try:
            Bucket(self.port, BUCKET, self._administrator).request("PUT", "")
            if self.bucket.request("PUT", "ready", body=b"ready").status != 200:
                return False
        except ConnectionError:
            return False
        self.bucket.delete("ready")
        return True


def _identity(keys: Keys, *actions: str) -> dict[str, object]:
    credentials = [{"accessKey": keys.access_key_id, "secretKey": keys.secret}]
    return {"name": keys.access_key_id, "credentials": credentials, "actions": actions}
