"""Small batches that decompress to more than the broker may hold."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from harness.check import Context
from harness.expect import expect
from harness.segments import CODECS
from harness.suites.disks.batches import batch, record_head
from harness.suites.disks.client import Place, refusal, retrying
from harness.suites.disks.server import Server, report
from harness.suites.disks.wire import Refused
from harness.suites.overload import compressed
from harness.suites.overload.capped import capped, expect_small, megabytes
from harness.suites.overload.compressed import MIB

PLACE = Place("bombs")
LIMIT_MIB = 256
"""The default of message.max.decompressed.bytes."""


class Encoding(NamedTuple):
    name: str
    codec: str
    encode: Callable[[bytes, int], bytes]

    def batch(self, mebibytes: int) -> bytes:
        """Returns a valid batch of one record of zeros. The last zero is its header count."""
        body = self.encode(record_head(mebibytes * MIB - 1), mebibytes)
        return batch(body, CODECS.index(self.codec))


RAW_SNAPPY = Encoding("raw snappy", "snappy", compressed.raw_snappy)
WIDE_ZSTD = Encoding("zstd with a 128 MiB window", "zstd", partial(compressed.zstd, 27))
WIDEST_ZSTD = Encoding("zstd with a 2 GiB window", "zstd", partial(compressed.zstd, 31))
ENCODINGS = (
    Encoding("gzip", "gzip", compressed.gzip),
    Encoding("xerial snappy", "snappy", compressed.xerial_snappy),
    RAW_SNAPPY,
    Encoding("lz4", "lz4", compressed.lz4),
    Encoding("zstd", "zstd", partial(compressed.zstd, 21)),
    WIDE_ZSTD,
)


def compression_bombs(context: Context) -> None:
    with capped(context) as server:
        with server.client() as client:
            # Allow large batches: Snappy cannot expand one of the default size beyond the limit.
            client.create_topic(PLACE.topic, settings={"max.message.bytes": str(16 * MIB)})
            for encoding in ENCODINGS:
                retrying(partial(client.produce, PLACE, encoding.batch(1)))

        for encoding, refused in zip(
            ENCODINGS, _at_once(server, [each.batch(300) for each in ENCODINGS]), strict=True
        ):
            named = "message.max.decompressed.bytes" in str(refused)
            expect(named, f"a bomb in {encoding.name} was not refused for its size: {refused}")
        expect_small(server, "after a bomb in each codec")

        # Wide zstd windows and raw Snappy need much memory to decode, so the broker must not decode
        # several at once.
        expect(all(_at_once(server, [WIDE_ZSTD.batch(300)] * 4)), "a bomb in zstd was stored")
        expect(all(_at_once(server, [WIDEST_ZSTD.batch(300)] * 4)), "a bomb in zstd was stored")
        expect_small(server, "after bombs with wide zstd windows")
        _at_once(server, [RAW_SNAPPY.batch(LIMIT_MIB // 2)] * 3)
        expect_small(server, "after raw snappy blocks of half the limit")
        report(f"peak {megabytes(server.peak_memory())}")


def _at_once(server: Server, batches: list[bytes]) -> list[Refused | None]:
    def send(data: bytes) -> Refused | None:
        with server.client() as client:
            return refusal(partial(client.produce, PLACE, data))

    with ThreadPoolExecutor(len(batches)) as pool:
        return list(pool.map(send, batches))
