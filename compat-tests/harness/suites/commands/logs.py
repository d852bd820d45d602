"""`log verify`, `dump` and `repair`, on the directory of a stopped ottla."""

from pathlib import Path

from harness.broker import Broker
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.segments import CODECS
from harness.suites.commands.program import Program, json_lines

BATCHES = len(CODECS)
"""How many batches each topic gets: one per codec, with one record each."""
LENGTH = slice(8, 12)
"""Where a batch has its length field, which counts the bytes after that field."""


def dump(context: Context) -> None:
    broker, client = _written(context, "orders")
    consumed = client.records("orders")
    broker.stop()
    for record in consumed:
        del record["topic"], record["partition"]
    segment, offline = _segment(broker, "orders"), Program(context)
    for path in (segment, segment.parent):
        dumped = json_lines(offline.run("log", "dump", path, "--records", "--json"))
        expect_equal(dumped, consumed, f"the records in {path.name}")
        batches = json_lines(offline.run("log", "dump", path, "--json"))
        found = [(each["base_offset"], each["compression"]) for each in batches]
        expect_equal(found, list(enumerate(CODECS)), f"the batches in {path.name}")
    expect_equal(len(offline.run("log", "dump", segment).splitlines()), BATCHES, "lines of text")

    start, _ = _batches(segment)[2]
    _flip(segment, start + 30)
    expect_match(rf"\b{start}\b", _output(offline, "log", "dump", segment, status=1))
    offline.expect_refusal("log", "dump", context.scratch / "missing", saying="missing")


def verify_and_repair(context: Context) -> None:
    """Damages a batch in each of three topics, which are named after the kind of damage."""
    damaged_batch = {"checksum": 2, "length": 2, "last": BATCHES - 1}
    broker, client = _written(context, "healthy", *damaged_batch)
    offline = Program(context, "--data-dir", broker.data)
    offline.expect_refusal("log", "repair", "healthy-0", "--execute", saying="stop")
    broker.stop()
    size = _segment(broker, "healthy").stat().st_size
    sound = {"batches": BATCHES, "records": BATCHES, "bytes": size, "torn_bytes": 0, "damage": []}
    found = offline.json("log", "verify", "healthy-0")
    expect_equal(found, [{"partition": "healthy-0", **sound}], "a sound partition")
    offline.expect_refusal("log", "verify", "missing-0", saying="missing-0")

    lost: dict[str, bytes] = {}
    expected = {}
    for topic, index in damaged_batch.items():
        segment = _segment(broker, topic)
        start, end = _batches(segment)[index]
        _flip(segment, start + LENGTH.start + 1 if topic == "length" else end - 1)
        lost[topic] = segment.read_bytes()[start:end]
        expected[f"{topic}-0"] = [(segment.name, start, end - start, index, index + 1)]
    before = _contents(broker.data)
    reported = {
        partition["partition"]: [
            (Path(d["file"]).name, d["position"], d["bytes"], d["first_offset"], d["next_offset"])
            for d in partition["damage"]
        ]
        for partition in offline.json("log", "verify", status=1)
        if partition["damage"]
    }
    expect_equal(reported, expected, "the damage")
    expect_match("ottla log repair", _output(offline, "log", "verify", status=1))
    expect_match("--execute", _output(offline, "log", "repair", "checksum-0"))
    offline.run("log", "repair", "healthy-0", "--execute")
    expect(_contents(broker.data) == before, "files changed with no repair to make")

    for topic in damaged_batch:
        offline.run("log", "repair", f"{topic}-0", "--execute")
        (kept,) = broker.data.glob(f"{topic}-0.*-damaged")
        expect(lost[topic] in _contents(kept).values(), f"{kept} lacks the damaged bytes")
    offline.run("log", "verify")

    broker.start()
    for topic, index in damaged_batch.items():
        client.produce(topic, "new")
        left = [(offset, _value(offset)) for offset in range(BATCHES) if offset != index]
        read = [(each["offset"], each["value"]) for each in client.records(topic)]
        expect_equal(read, [*left, (BATCHES, "new")], f"the records of {topic}")


def torn_tail(context: Context) -> None:
    """A half-written last batch after a crash is not damage: the next start truncates it."""
    broker, client = _written(context, "orders")
    broker.kill()
    segment = _segment(broker, "orders")
    data = segment.read_bytes()[: _batches(segment)[-1][1]]
    torn = BATCHES.to_bytes(8) + data[8:70]
    segment.write_bytes(data + torn)
    (found,) = Program(context, "--data-dir", broker.data).json("log", "verify", "orders-0")
    expect_equal([found["torn_bytes"], found["damage"]], [len(torn), []], "what verify found")
    broker.start()
    expect_equal(client.values("orders"), list(map(_value, range(BATCHES))), "the records")


def _written(context: Context, *topics: str) -> tuple[Broker, Program]:
    broker = context.broker()
    client = Program(context, "-b", broker.address)
    for topic in topics:
        for offset, codec in enumerate(CODECS):
            flags = ("--compression", codec, "--key", codec, "--header", "h=v")
            client.run("produce", topic, *flags, stdin=_value(offset))
    return broker, client


def _value(offset: int) -> str:
    return str(offset) * 200


def _segment(broker: Broker, topic: str) -> Path:
    (segment,) = (broker.data / f"{topic}-0").glob("*.log")
    return segment


def _batches(segment: Path) -> list[tuple[int, int]]:
    """Returns the start and end position of each batch in the segment."""
    data, bounds, start = segment.read_bytes(), [], 0
    for _ in range(BATCHES):
        end = start + LENGTH.stop + int.from_bytes(data[start:][LENGTH])
        bounds.append((start, end))
        start = end
    return bounds


def _flip(file: Path, position: int) -> None:
    data = bytearray(file.read_bytes())
    data[position] ^= 0x10
    file.write_bytes(data)


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _output(program: Program, *args: str | Path, status: int = 0) -> str:
    process = program.finished(*args, status=status)
    return process.stdout + process.stderr
