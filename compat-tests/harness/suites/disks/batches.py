"""Record batches, most of one record each, written and read."""

import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from harness.expect import expect
from harness.suites.disks.wire import unsigned_varint

HEADER_BYTES = 61
_BYTES_BEFORE_LENGTH_COUNTS = 12
_TRANSACTIONAL = 0x10


class Producer(NamedTuple):
    transactional_id: str
    id: int
    epoch: int


class Stored(NamedTuple):
    offset: int
    position: int
    size: int
    value: bytes


def record_head(value_bytes: int) -> bytes:
    """What comes before the value in a record with no key. One zero byte must follow the value."""
    fields = b"\0\0\0\1" + unsigned_varint(2 * value_bytes)
    return unsigned_varint(2 * (len(fields) + value_bytes + 1)) + fields


def plain_batch(value: bytes, producer: Producer | None = None, sequence: int = -1) -> bytes:
    return batch(record_head(len(value)) + value + b"\0", 0, producer, sequence)


def empty_records(count: int) -> bytes:
    """Returns a batch of `count` records that have neither a key nor a value."""
    records = [b"\0\0" + unsigned_varint(2 * delta) + b"\1\1\0" for delta in range(count)]
    return batch(b"".join(unsigned_varint(2 * len(it)) + it for it in records), 0, count=count)


def batch(
    body: bytes, codec: int, producer: Producer | None = None, sequence: int = -1, count: int = 1
) -> bytes:
    now = int(time.time() * 1000)
    attributes = codec | (_TRANSACTIONAL if producer else 0)
    identity = (producer.id, producer.epoch) if producer else (-1, -1)
    fields = attributes, count - 1, now, now, *identity, sequence, count
    covered = struct.pack(">hiqqqhii", *fields) + body
    return struct.pack(">qiibI", 0, len(covered) + 9, -1, 2, crc32c(covered)) + covered


def parse(data: bytes) -> Iterator[Stored]:
    """Parses batches from `plain_batch`, and stops at a partial one. Checksums are not verified.

    The zeros with which a running node pads its active segment end the batches too.
    """
    position = 0
    padding_at = len(data.rstrip(b"\0"))
    while position < padding_at and position + HEADER_BYTES <= len(data):
        offset, length = struct.unpack_from(">qi", data, position)
        size = _BYTES_BEFORE_LENGTH_COUNTS + length
        expect(size > HEADER_BYTES, f"the batch at offset {offset} claims {size} bytes")
        if position + size > len(data):
            return
        value_length_at = _after_varint(data, position + HEADER_BYTES) + 4
        value = data[_after_varint(data, value_length_at) : position + size - 1]
        yield Stored(offset, position, size, value)
        position += size


def _after_varint(data: bytes, position: int) -> int:
    while data[position] & 0x80:
        position += 1
    return position + 1


_POLYNOMIAL = 0x1_1EDC_6F41
_REFLECTED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def crc32c(data: bytes) -> int:
    """Returns the CRC-32C of `data`, which must be at least four bytes long.

    A Python loop over bytes is too slow for megabytes. So the data is treated as one polynomial in
    one integer, whose upper half is folded onto the lower until 32 bits are left.
    """
    rest = (int.from_bytes(data.translate(_REFLECTED)) << 32) ^ (0xFFFF_FFFF << 8 * len(data))
    for power, remainder in reversed(_FOLDS):
        while high := rest >> power:
            rest ^= (high << power) ^ _multiply(high, remainder)
    return int.from_bytes(rest.to_bytes(4).translate(_REFLECTED), "little") ^ 0xFFFF_FFFF


def _multiply(large: int, small: int) -> int:
    product = 0
    for bit in range(small.bit_length()):
        if small >> bit & 1:
            product ^= large << bit
    return product


def _folds() -> Iterator[tuple[int, int]]:
    """Yields each power of two n from 32 up, with x**n modulo the CRC polynomial."""
    remainder = _POLYNOMIAL ^ (1 << 32)
    for exponent in range(5, 29):
        yield 1 << exponent, remainder
        remainder = _multiply(remainder, remainder)
        while remainder >> 32:
            remainder ^= _POLYNOMIAL << (remainder.bit_length() - 33)


_FOLDS = list(_folds())
