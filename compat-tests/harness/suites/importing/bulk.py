"""Makes a large Kafka directory quickly, by repeating a batch in a small one that Kafka wrote."""

import random
import struct
from pathlib import Path

from harness.check import Context
from harness.cluster import Cluster
from harness.expect import expect_equal
from harness.segments import read_batches
from harness.suites.importing import source

TOPIC = "bulk"
PARTITIONS = 4
_RECORDS_PER_BATCH = 16
_RECORD_BYTES = 1000
_SEGMENT_BYTES = 1 << 30


def stopped_kafka(context: Context, size: int) -> tuple[Cluster, int]:
    """Returns a stopped Kafka with about `size` bytes of records, and its log end offset.

    That offset is the same in every partition.
    """
    kafka = source.new_kafka(context)
    kafka.start()
    context.tool(kafka, "topics", "--create", "--topic", TOPIC, "--partitions", str(PARTITIONS))
    noise = random.Random(0)
    values = (noise.randbytes(_RECORD_BYTES // 2).hex() for _ in range(_RECORDS_PER_BATCH))
    lines = "".join(f"{value}\n" for value in values)
    one_batch = "-X", "linger.ms=60000", "-X", f"batch.num.messages={_RECORDS_PER_BATCH}"
    for index in range(PARTITIONS):
        command = ["kcat", "-P", "-b", kafka.address, "-t", TOPIC, "-p", str(index), *one_batch]
        context.processes.start("kcat", command).finish(lines)
    source.stop_cleanly(kafka)
    data = kafka.node(1).data
    (end,) = {_repeat(data / f"{TOPIC}-{each}", size // PARTITIONS) for each in range(PARTITIONS)}
    entries = "".join(f"{TOPIC} {index} {end}\n" for index in range(PARTITIONS))
    for name in "recovery-point", "replication":
        (data / f"{name}-offset-checkpoint").write_text(f"0\n{PARTITIONS}\n{entries}")
    return kafka, end


def _repeat(partition: Path, size: int) -> int:
    """Repeats the partition's one batch up to `size` bytes, and returns the log end offset.

    Only the base offset has to change, and the checksum does not cover it.
    """
    counts = [batch.record_count for batch in read_batches(partition)]
    expect_equal(counts, [_RECORDS_PER_BATCH], f"the batches in {partition.name}")
    batch = bytearray((partition / f"{0:020}.log").read_bytes())
    for file in list(partition.glob("0*")):
        file.unlink()
    offsets = range(0, size // len(batch) * _RECORDS_PER_BATCH, _RECORDS_PER_BATCH)
    per_segment = _SEGMENT_BYTES // len(batch)
    for first in range(0, len(offsets), per_segment):
        with (partition / f"{offsets[first]:020}.log").open("wb", buffering=1 << 20) as segment:
            for offset in offsets[first : first + per_segment]:
                struct.pack_into(">q", batch, 0, offset)
                segment.write(batch)
    return offsets.stop
