"""Reads batch headers from a partition's directory, to see what a broker really stored."""

import struct
from dataclasses import dataclass
from pathlib import Path

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# Base offset, length, attributes, last offset delta, producer epoch and record count of a v2 batch.
_HEADER = struct.Struct(">qi9xhi24xh4xi")
_BYTES_BEFORE_LENGTH_COUNTS = 12
_DELETE_HORIZON = 0x40


@dataclass(frozen=True)
class Batch:
    last_offset: int
    record_count: int
    codec: str
    producer_epoch: int
    has_delete_horizon: bool


def read_batches(partition: Path) -> list[Batch]:
    """Reads the header of every batch.

    It is safe while the broker writes: a partly written batch is ignored, and the read starts over
    if the set of segments changes.
    """
    while True:
        segments = sorted(partition.glob("*.log"))
        try:
            batches = [batch for segment in segments for batch in _parse(segment.read_bytes())]
        except FileNotFoundError:
            continue
        if segments == sorted(partition.glob("*.log")):
            return batches


def _parse(segment: bytes) -> list[Batch]:
    batches = []
    position = 0
    while position + _HEADER.size <= len(segment):
        base, length, attributes, last_delta, epoch, count = _HEADER.unpack_from(segment, position)
        position += _BYTES_BEFORE_LENGTH_COUNTS + length
        if length <= 0 or position > len(segment):
            break
        codec, has_horizon = CODECS[attributes & 7], bool(attributes & _DELETE_HORIZON)
        batches.append(Batch(base + last_delta, count, codec, epoch, has_horizon))
    return batches
