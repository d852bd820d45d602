"""Requests in which one length claims far more than follows it."""

from harness.check import Context
from harness.expect import Failure, expect
from harness.suites.disks.server import Server, report, wait_for_log
from harness.suites.disks.wire import Closed, unsigned_varint
from harness.suites.overload.capped import capped, megabytes
from harness.suites.overload.schemas import Body, Length, includes, request_schemas

LARGEST = {1: 2**32 - 1, 2: 2**15 - 1, 4: 2**31 - 1}
"""The largest value of a length field, by its width in bytes. Width 1 stands for a varint."""
PLAUSIBLE = 20_000_000
"""An array length that could be allocated within the address space limit.

If the broker trusted it, only its resident memory would show that.
"""


def false_lengths(context: Context) -> None:
    schemas = request_schemas()
    with capped(context) as server:
        with server.client() as client:
            offered = [(key, it) for key, every in client.api_versions().items() for it in every]
        lengths: list[Length] = []
        for key, version in offered:
            body = Body(schemas[key], version)
            request = f"{schemas[key]['name']} v{version}"
            # Produce is advertised from version 0 for old clients' sake, and served from 3.
            if includes(schemas[key]["validVersions"], version):
                # Send the true lengths first, to show that each false length below is the request's
                # only fault.
                answered = _is_answered(server, key, version, bytes(body.data))
                expect(answered, f"{request} was not answered with true lengths")
            for length in body.lengths:
                for claim in [LARGEST[length.width], *[PLAUSIBLE] * length.is_array]:
                    if _is_answered(server, key, version, _falsified(body, length, claim)):
                        raise Failure(f"{request} was answered, with {claim} in {length.field}")
            lengths += body.lengths
        wait_for_log(server, "an array claims more elements")
        arrays = [length for length in lengths if length.is_array]
        report(
            f"{len(offered)} API versions: {len(arrays)} arrays, of which"
            f" {sum('[' in array.field for array in arrays)} nested,"
            f" and {len(lengths) - len(arrays)} other lengths;"
            f" peak {megabytes(server.peak_memory())}"
        )


def _falsified(body: Body, length: Length, claim: int) -> bytes:
    encoded = unsigned_varint(claim) if length.width == 1 else claim.to_bytes(length.width)
    return bytes(
        body.data[: length.position] + encoded + body.data[length.position + length.width :]
    )


def _is_answered(server: Server, key: int, version: int, body: bytes) -> bool:
    with server.client() as client:
        try:
            client.ask(key, version, body)
        except Closed:
            server.process.expect_running()
            return False
    return True
