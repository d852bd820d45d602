"""The command line of compat-tests/tiering/store, which runs the store for another program."""

import argparse
import json
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness.expect import Failure
from harness.process import Processes
from harness.suites.tiering.bucket import REGION
from harness.suites.tiering.proxy import Conditions, Proxy
from harness.suites.tiering.seaweed import BUCKET, Seaweed


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="store",
        description="Runs SeaweedFS on loopback, and prints one line of JSON that says how to "
        "reach it. Stops and deletes its data when the input closes, or on SIGTERM.",
    )
    parser.add_argument(
        "--latency-ms", type=float, default=0, help="what `endpoint` adds to each request"
    )
    parser.add_argument("--dir", type=Path, help="where to make the temporary data directory")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _serve(options.dir, options.latency_ms)
    except KeyboardInterrupt:
        pass
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    return 0


def _serve(parent: Path | None, latency_ms: float) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))).resolve()
        processes = Processes(folder)
        stack.callback(processes.kill_all)
        try:
            server = Seaweed(processes, folder / "data")
        except Failure as failure:
            raise Failure(f"{failure}\n{processes.tails()}") from failure
        stack.callback(server.stop)
        proxy = Proxy(server.port)
        stack.callback(proxy.close)
        proxy.impose(Conditions(latency_seconds=latency_ms / 1000))
        sink = Proxy(server.port)
        stack.callback(sink.close)
        sink.impose(Conditions(discarding=True))
        description = {
            "discarding_endpoint": sink.endpoint,
            "endpoint": proxy.endpoint,
            "direct_endpoint": f"http://127.0.0.1:{server.port}",
            "bucket": BUCKET,
            "region": REGION,
            "access_key_id": server.keys.access_key_id,
            "secret_access_key": server.keys.secret,
        }
        print(json.dumps(description), flush=True)
        sys.stdin.read()


sys.exit(main())
