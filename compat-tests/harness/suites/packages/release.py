"""The checks that need a real release: both programs are static, and the aarch64 one works."""

from functools import partial

from harness.broker import free_port
from harness.certificates import Authority
from harness.check import Check, Context
from harness.expect import expect, expect_equal
from harness.process import wait_while_running
from harness.segments import read_batches
from harness.suites.packages import traffic
from harness.suites.packages.files import NODE_ARCHITECTURES, Dist
from harness.toolchain import call, require

QEMU = "qemu-aarch64-static"


def checks(dist: Dist) -> list[Check]:
    qemu = [partial(require, QEMU)]
    return [
        Check("packages/static", lambda _: are_static(dist)),
        Check("packages/aarch64/plaintext", partial(under_qemu, dist, False), qemu),
        Check("packages/aarch64/tls", partial(under_qemu, dist, True), qemu),
    ]


def are_static(dist: Dist) -> None:
    """The wheels' tags promise that a program needs no library of the system."""
    for architecture in NODE_ARCHITECTURES:
        headers = call(["readelf", "--program-headers", "--dynamic", dist.program(architecture)])
        is_static = "INTERP" not in headers and "(NEEDED)" not in headers
        expect(is_static, f"the program for {architecture} is not static")


def under_qemu(dist: Dist, with_tls: bool, context: Context) -> None:
    """A real client produces and consumes, and `ottla consume` reads the same records.

    This runs the program's two C libraries. With TLS, the client compresses with zstd and the
    broker decompresses to validate. Without, the broker compresses.
    """
    ottla = [QEMU, str(dist.program("aarch64"))]
    address = f"127.0.0.1:{free_port()}"
    data = context.scratch / "data"
    if with_tls:
        authority = Authority(context.scratch / "authority")
        keystore, ca = authority.issue("broker").pem(), str(authority.certificate)
        broker = {"listeners": f"SSL://{address}", "ssl.keystore.location": str(keystore)}
        client = {"security.protocol": "SSL", "ssl.ca.location": ca, "compression.type": "zstd"}
        command = {"security.protocol": "SSL", "ssl.truststore.location": ca}
    else:
        broker = {"listeners": f"PLAINTEXT://{address}", "compression.type": "zstd"}
        client = command = {}

    flags = [f"--config={context.properties('server', broker)}", f"--data-dir={data}"]
    server = context.processes.start("qemu", [*ottla, "serve", "--http-listen=127.0.0.1:0", *flags])
    wait_while_running([server], lambda: "Kafka:" in server.stdout, "the banner")
    traffic.run(context, address, client)

    connection = ["-b", address, f"--command-config={context.properties('client', command)}"]
    consume = context.processes.start("consume", [*ottla, "consume", "topic-0", *connection])
    consume.finish()
    expected = [f"{number:0100}" for number in range(200)]
    expect_equal(sorted(consume.lines()), expected, "what `ottla consume` printed")

    expect_equal(server.terminate(), 0, "the exit status on SIGTERM")
    codecs = {batch.codec for batch in read_batches(data / "topic-0-0")}
    expect("zstd" in codecs, f"the log holds no zstd batch, only {codecs}")
    # The checksums have code for each architecture, so have this machine's program verify them.
    call([context.ottla, "log", "verify", "--data-dir", data])
