"""Each codec's densest encoding of a few bytes and then a long run of zeros."""

import struct
import zlib

from harness.suites.disks.wire import sized, unsigned_varint

MIB = 1 << 20


def gzip(head: bytes, mebibytes: int) -> bytes:
    def deflated(data: bytes) -> bytes:
        """Returns byte-aligned deflate blocks that refer to no earlier data, and so can repeat."""
        encoder = zlib.compressobj(9, wbits=-15)
        return encoder.compress(data) + encoder.flush(zlib.Z_FULL_FLUSH)

    zeros, checksum = bytes(MIB), zlib.crc32(head)
    for _ in range(mebibytes):
        checksum = zlib.crc32(zeros, checksum)
    header, last_block = b"\x1f\x8b\x08" + bytes(7), b"\x03\0"
    trailer = struct.pack("<II", checksum, len(head) + mebibytes * MIB)
    return header + deflated(head) + deflated(zeros) * mebibytes + last_block + trailer


def raw_snappy(head: bytes, mebibytes: int) -> bytes:
    """One block, as librdkafka sends."""
    return _snappy_block(head, mebibytes * MIB)


def xerial_snappy(head: bytes, mebibytes: int) -> bytes:
    """Blocks of 32 KiB, as Java sends."""
    header = b"\x82SNAPPY\0" + struct.pack(">ii", 1, 1)
    first, further = (sized(_snappy_block(start, MIB // 32)) for start in (head, b""))
    return header + first + further * (32 * mebibytes - 1)


def _snappy_block(head: bytes, zeros: int) -> bytes:
    """Compresses a short `head` and then `zeros` zero bytes, which must be a multiple of 64."""
    literal = head + bytes(64)
    copy_64_bytes = b"\xfe\x01\0"
    start = unsigned_varint(len(head) + zeros) + bytes([60 << 2, len(literal) - 1]) + literal
    return start + copy_64_bytes * (zeros // 64 - 1)


def lz4(head: bytes, mebibytes: int) -> bytes:
    header = bytes.fromhex("04224d18 607073")  # independent blocks of up to 4 MiB
    stored = struct.pack("<I", 1 << 31 | len(head)) + head
    # One literal, a match of 19 bytes plus the extra, and the five literals that must end a block.
    whole, rest = divmod(MIB - 25, 255)
    block = b"\x1f\0\x01\0" + b"\xff" * whole + bytes([rest]) + b"\x50" + bytes(5)
    return header + stored + (struct.pack("<I", len(block)) + block) * mebibytes + bytes(4)


def zstd(window_bits: int, head: bytes, mebibytes: int) -> bytes:
    def block(size: int, kind: int, *, last: bool = False) -> bytes:
        return (size << 3 | kind << 1 | last).to_bytes(3, "little")

    raw, run = 0, 1
    header = bytes.fromhex("28b52ffd 00") + bytes([window_bits - 10 << 3])
    zeros = (block(MIB // 8, run) + b"\0") * (8 * mebibytes)
    return header + block(len(head), raw) + head + zeros + block(0, raw, last=True)
