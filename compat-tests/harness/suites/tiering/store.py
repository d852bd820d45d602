"""The store of one check: SeaweedFS behind the proxy, and what ottla has put into it."""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from harness.broker import Settings
from harness.check import Context
from harness.expect import Failure
from harness.suites.commands.program import expect_soon
from harness.suites.tiering.bucket import REGION
from harness.suites.tiering.proxy import Proxy
from harness.suites.tiering.seaweed import BUCKET, Seaweed, clean_environment

PREFIX = "tiered"

_PARTITION = r"[^/]+/[^/]+/(?P<owner>[^/]+)/(?P<topic>[^/]+)\.[^/.]+/(?P<partition>\d+)"
_OF_A_SEGMENT = re.compile(rf"{_PARTITION}/(?P<base>\d+)-[^/]+/(?P<part>\d+|index)")
_OF_A_PARTITION = re.compile(rf"{_PARTITION}/[^/]+\.(?P<kind>manifest|page)")
_DESCRIPTION = re.compile(r"[^/]+/[^/]+/clusters/[^/]+\.json")
# The base offset, length and last offset delta of a record batch.
_BATCH = struct.Struct(">qi11xi")
_BYTES_BEFORE_LENGTH_COUNTS = 12


class Piece(NamedTuple):
    """An object that holds some of a segment's bytes."""

    key: str
    owner: str
    base_offset: int
    size: int


def is_piece(key: str) -> bool:
    match = _OF_A_SEGMENT.fullmatch(key)
    return match is not None and match["part"] != "index"


def is_description(key: str) -> bool:
    return _DESCRIPTION.fullmatch(key) is not None


def expect_none_soon(look: Callable[[], Iterable[object]], what: str) -> None:
    """Polls `look` until it finds nothing. A failure shows the first of what it found last."""
    nothing: list[object] = []
    expect_soon(lambda: list(look())[:10], nothing, what)


class Store:
    """ottla reaches the server through `proxy`. The check itself goes around it, with `bucket`."""

    def __init__(self, context: Context) -> None:
        self._server = Seaweed(context.processes, context.scratch / "seaweedfs")
        self.bucket = self._server.bucket
        self.keys = self._server.keys
        self.proxy = Proxy(self._server.port, context.seed)
        self._offsets: dict[tuple[str, ...], range | None] = {}

    def close(self) -> None:
        self.proxy.close()
        self._server.stop()

    @staticmethod
    def url(prefix: str = PREFIX) -> str:
        return f"s3://{BUCKET}/{prefix}"

    def settings(self, prefix: str = PREFIX) -> Settings:
        return {
            "remote.log.storage.system.enable": "true",
            "remote.storage.url": self.url(prefix),
            "remote.storage.endpoint": self.proxy.endpoint,
            "remote.storage.region": REGION,
            "remote.storage.access.key.id": self.keys.access_key_id,
            "remote.storage.secret.access.key": self.keys.secret,
        }

    def environment(self) -> list[str]:
        """Returns a command prefix that gives ottla's commands this store, and no other."""
        return [
            *clean_environment(),
            f"AWS_ENDPOINT_URL={self.proxy.endpoint}",
            f"AWS_REGION={REGION}",
            f"AWS_ACCESS_KEY_ID={self.keys.access_key_id}",
            f"AWS_SECRET_ACCESS_KEY={self.keys.secret}",
        ]

    def objects(self) -> dict[str, int]:
        """Returns the size of each object, but for the signs that brokers leave."""
        sizes = self.bucket.sizes(f"{PREFIX}/")
        return {key: size for key, size in sizes.items() if key.split("/")[-2] != "brokers"}

    def keys_of(self, topic: str) -> set[str]:
        return {key for key in self.objects() if f"/{topic}." in key}

    def pieces(self, topic: str) -> list[Piece]:
        """Returns a topic's pieces in the order of their offsets."""
        found = []
        for key, size in self.objects().items():
            match = _OF_A_SEGMENT.fullmatch(key)
            if match and match["topic"] == topic and is_piece(key):
                found.append(Piece(key, match["owner"], int(match["base"]), size))
        return sorted(found, key=lambda piece: (piece.base_offset, piece.key))

    def piece_traffic(self, method: str) -> dict[str, int]:
        """Returns the bytes of each piece that the proxy has passed on with `method`."""
        counts = self.proxy.traffic().body_bytes.items()
        return {key: size for (used, key), size in counts if used == method and is_piece(key)}

    def expect_tidy(self, partitions: Mapping[str, range]) -> None:
        """Waits until the store has each of these offsets once, and nothing that is left over.

        `partitions` is keyed by names such as events-0. With none, the store must hold only the
        description of one cluster.
        """
        expect_none_soon(lambda: self._untidiness(partitions), "the store to be tidy")

    def _untidiness(self, partitions: Mapping[str, range]) -> Iterator[str]:
        segments: defaultdict[str, defaultdict[str, list[str]]]
        segments = defaultdict(lambda: defaultdict(list))
        manifests: defaultdict[str, list[str]] = defaultdict(list)
        objects = self.objects()
        descriptions = list(filter(is_description, objects))
        if len(descriptions) != 1:
            yield f"the descriptions of clusters are {descriptions}"
        for key in sorted(objects.keys() - descriptions):
            match = _OF_A_SEGMENT.fullmatch(key) or _OF_A_PARTITION.fullmatch(key)
            name = f"{match['topic']}-{match['partition']}" if match else ""
            if match is None or name not in partitions:
                yield f"{key} is left over"
            elif match.re is _OF_A_SEGMENT:
                segments[name][key.rpartition("/")[0]].append(key)
            elif match["kind"] == "manifest":
                manifests[name].append(key)
        for name, offsets in partitions.items():
            if len(manifests[name]) != 1:
                yield f"{name} has the manifests {manifests[name]}"
            yield from self._gaps_and_overlaps(name, segments[name], offsets)

    def _gaps_and_overlaps(
        self, partition: str, segments: Mapping[str, list[str]], expected: range
    ) -> Iterator[str]:
        stored = []
        for segment, keys in segments.items():
            pieces = tuple(f"{segment}/{number:05}" for number in range(len(keys) - 1))
            offsets = self._read_offsets(pieces) if keys == [*pieces, f"{segment}/index"] else None
            if offsets is None:
                yield f"{keys} are not a whole segment"
            elif offsets.stop <= expected.start:
                yield f"{segment} lies below the log start offset {expected.start}"
            else:
                stored.append(offsets)
        stored.sort(key=lambda each: each.start)
        # The first segment may begin below the log start offset.
        due = min(expected.start, stored[0].start) if stored else expected.start
        for offsets in stored:
            if offsets.start != due:
                yield f"{partition} has a segment with {offsets} where {due} should be next"
            due = offsets.stop
        if due != expected.stop:
            yield f"{partition} ends at {due} in the store, and not at {expected.stop}"

    def _read_offsets(self, pieces: tuple[str, ...]) -> range | None:
        """Downloads a segment only once, because a key is never used again."""
        if pieces not in self._offsets:
            try:
                content = b"".join(map(self.bucket.get, pieces))
            except Failure:
                return None  # It has been deleted since the listing.
            self._offsets[pieces] = _offsets_of(content)
        return self._offsets[pieces]


def _offsets_of(segment: bytes) -> range | None:
    """Returns None unless `segment` consists of whole batches with consecutive offsets."""
    offsets = None
    position = 0
    while position + _BATCH.size <= len(segment):
        base, length, last_delta = _BATCH.unpack_from(segment, position)
        if length <= 0 or (offsets is not None and base != offsets.stop):
            return None
        offsets = range(base if offsets is None else offsets.start, base + last_delta + 1)
        position += _BYTES_BEFORE_LENGTH_COUNTS + length
    return offsets if position == len(segment) else None
