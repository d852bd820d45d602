"""Encodes any request and decodes any response, by the schemas in Kafka's client library.

A message is a dictionary with the schema's field names. A field that is left out takes the
schema's default, and None is null. Tagged fields are never written, and are skipped when read.
"""

import json
import re
import struct
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from harness.expect import expect
from harness.suites.disks.wire import frame, unsigned_varint
from harness.suites.overload.schemas import Schema, includes
from harness.toolchain import kafka_classpath

Fields = Mapping[str, Any]

_NUMBERS = {
    "bool": struct.Struct(">?"),
    "int8": struct.Struct(">b"),
    "int16": struct.Struct(">h"),
    "uint16": struct.Struct(">H"),
    "int32": struct.Struct(">i"),
    "int64": struct.Struct(">q"),
    "float64": struct.Struct(">d"),
}
_MARK = "#######"


@dataclass(frozen=True)
class Repeated:
    """An array of one element many times over, which is encoded only once.

    If one of its strings came from `numbered`, each copy has its own number there.
    """

    element: Any
    count: int


def numbered(prefix: str, length: int = 0) -> str:
    """For `Repeated`: a name that differs in each element, padded to `length`."""
    return f"{prefix}{_MARK}".ljust(length, "x")


def nth(name: str, number: int) -> str:
    """Returns what a `numbered` name becomes in the array element with this number."""
    return name.replace(_MARK, f"{number:07}")


class Request(NamedTuple):
    api: str
    version: int
    fields: Fields

    def encode(self) -> bytes:
        """Returns the whole frame, with its length prefix."""
        schema = schemas()[f"{self.api}Request"]
        writer = _Writer(schema, self.version)
        body = writer.no_tags + writer.structure(schema["fields"], self.fields)
        return frame(schema["apiKey"], self.version, body)

    def decode(self, response: bytes) -> dict[str, Any]:
        """Decodes `response`, which is a frame without its length prefix."""
        return _Reader(self, response).message()

    def errors(self, beginning: bytes) -> "Errors":
        """Returns the errors found in `beginning`, which may be only the start of a response."""
        reader = _Reader(self, beginning)
        try:
            reader.message()
        except _CutShort:
            return reader.errors
        return reader.errors


class Errors(NamedTuple):
    codes: set[int]
    messages: set[str]


@cache
def schemas() -> dict[str, Schema]:
    """Returns Kafka's message schemas by name, such as FetchRequest."""
    (jar,) = Path(kafka_classpath()).parent.glob("kafka-clients-*[0-9].jar")
    with zipfile.ZipFile(jar) as files:
        texts = [
            files.read(name).decode()
            for name in files.namelist()
            if re.fullmatch(r"common/message/\w+(Request|Response)\.json", name)
        ]
    parsed = [json.loads(re.sub(r"(?m)^\s*//.*", "", text)) for text in texts]
    return {schema["name"]: schema for schema in parsed}


def api_name(key: int) -> str:
    for name, schema in schemas().items():
        if schema.get("apiKey") == key and name.endswith("Request"):
            return name.removesuffix("Request")
    return f"API {key}"


class _Layout:
    """One version of one schema."""

    def __init__(self, schema: Schema, version: int) -> None:
        self.flexible = includes(schema["flexibleVersions"], version)
        self.no_tags = b"\0" if self.flexible else b""
        self._version = version
        self._common = {each["name"]: each["fields"] for each in schema.get("commonStructs", [])}

    def present(self, fields: list[Schema]) -> list[Schema]:
        return [it for it in fields if "tag" not in it and _includes(it["versions"], self._version)]

    def members(self, kind: str, field: Schema) -> list[Schema]:
        members: list[Schema] = field.get("fields") or self._common[kind]
        return members

    def is_optional_structure(self, kind: str, field: Schema) -> bool:
        nullable = _includes(field.get("nullableVersions", "none"), self._version)
        return nullable and kind == field["type"]


_includes: Callable[[str, int], bool] = cache(includes)


class _Writer(_Layout):
    def structure(self, fields: list[Schema], values: Fields) -> bytes:
        present = self.present(fields)
        unknown = values.keys() - {field["name"] for field in present}
        expect(not unknown, f"this version of the request has no {unknown}")
        parts = [
            self._value(field["type"], field, values.get(field["name"], _default(field)))
            for field in present
        ]
        return b"".join([*parts, self.no_tags])

    def _value(self, kind: str, field: Schema, value: Any) -> bytes:
        if kind in _NUMBERS:
            return _NUMBERS[kind].pack(value)
        if kind == "uuid":
            return bytes(value)
        if kind in ("string", "bytes", "records"):
            width = 2 if kind == "string" else 4
            if value is None:
                return self._length(-1, width)
            data: bytes = value.encode() if kind == "string" else value
            return self._length(len(data), width) + data
        if kind.startswith("[]"):
            return self._array(kind[2:], field, value)
        if value is None:
            return b"\xff"
        marker = b"\1" if self.is_optional_structure(kind, field) else b""
        return marker + self.structure(self.members(kind, field), value)

    def _array(self, kind: str, field: Schema, value: Any) -> bytes:
        if value is None:
            return self._length(-1, 4)
        if not isinstance(value, Repeated):
            elements = [self._value(kind, field, each) for each in value]
            return b"".join([self._length(len(elements), 4), *elements])
        before, mark, after = self._value(kind, field, value.element).partition(_MARK.encode())
        if not mark or not value.count:
            return self._length(value.count, 4) + before * value.count
        middle = (after + before).join([b"%07d" % number for number in range(value.count)])
        return b"".join([self._length(value.count, 4), before, middle, after])

    def _length(self, length: int, classic_width: int) -> bytes:
        if self.flexible:
            return unsigned_varint(length + 1)
        return length.to_bytes(classic_width, signed=True)


def _default(field: Schema) -> Any:
    kind, default = field["type"], str(field.get("default", ""))
    if default == "null":
        return None
    if kind == "bool":
        return default.lower() == "true"
    if kind in _NUMBERS:
        return int(default or "0", 0)
    if kind.startswith("[]"):
        return []
    return {"string": default, "bytes": b"", "records": b"", "uuid": bytes(16)}.get(kind, {})


class _CutShort(Exception):
    """The response ends before its schema does."""


class _Reader(_Layout):
    def __init__(self, request: Request, data: bytes) -> None:
        self._schema = schemas()[f"{request.api}Response"]
        super().__init__(self._schema, request.version)
        self.errors = Errors(set(), set())
        self._data = data
        self._position = 4  # after the correlation id

    def message(self) -> dict[str, Any]:
        # The ApiVersions response header never has tagged fields, because a client must parse it
        # before it knows the broker's versions.
        if self._schema["name"] != "ApiVersionsResponse":
            self._skip_tags()
        return self._structure(self._schema["fields"])

    def _structure(self, fields: list[Schema]) -> dict[str, Any]:
        values = {}
        for field in self.present(fields):
            name = field["name"]
            value = values[name] = self._value(field["type"], field)
            if value and name.endswith("ErrorCode"):
                self.errors.codes.add(value)
            elif value and name.endswith("ErrorMessage"):
                self.errors.messages.add(value)
        self._skip_tags()
        return values

    def _value(self, kind: str, field: Schema) -> Any:
        if kind in _NUMBERS:
            return _NUMBERS[kind].unpack(self._take(_NUMBERS[kind].size))[0]
        if kind == "uuid":
            return self._take(16)
        if kind == "string":
            length = self._length(2)
            return None if length < 0 else self._take(length).decode(errors="replace")
        if kind in ("bytes", "records"):
            return self._take(max(self._length(4), 0))
        if kind.startswith("[]"):
            return [self._value(kind[2:], field) for _ in range(self._length(4))]
        if self.is_optional_structure(kind, field) and self._take(1) == b"\xff":
            return None
        return self._structure(self.members(kind, field))

    def _length(self, classic_width: int) -> int:
        if self.flexible:
            return self._varint() - 1
        return int.from_bytes(self._take(classic_width), signed=True)

    def _skip_tags(self) -> None:
        for _ in range(self._varint() if self.flexible else 0):
            self._varint()
            self._take(self._varint())

    def _varint(self) -> int:
        (byte,) = self._take(1)
        return byte if byte < 0x80 else byte & 0x7F | self._varint() << 7

    def _take(self, size: int) -> bytes:
        start = self._position
        self._position += size
        if self._position > len(self._data):
            raise _CutShort
        return self._data[start : self._position]
