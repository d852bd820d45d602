"""Request bodies built from Kafka's own schemas, with the place of every length in them."""

import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.toolchain import kafka_classpath

Schema = dict[str, Any]

_WIDTHS = {
    **{"bool": 1, "int8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4},
    **{"int64": 8, "float64": 8, "uuid": 16},
}
_NOT_ZERO = {
    "Acks": 1,
    **dict.fromkeys(("ResourceType", "ResourcePatternType", "PatternType"), 3),
    **dict.fromkeys(("Operation", "PermissionType"), 3),
}
"""Fields that must not be 0: there is no response to acks=0, or to an ACL with an UNKNOWN part."""


def request_schemas() -> dict[int, Schema]:
    """Returns Kafka's request schemas, by API key."""
    (jar,) = Path(kafka_classpath()).parent.glob("kafka-clients-*[0-9].jar")
    with zipfile.ZipFile(jar) as files:
        texts = [
            files.read(name).decode()
            for name in files.namelist()
            if re.fullmatch(r"common/message/\w+Request\.json", name)
        ]
    schemas = [json.loads(re.sub(r"(?m)^\s*//.*", "", text)) for text in texts]
    return {schema["apiKey"]: schema for schema in schemas}


def includes(versions: str, version: int) -> bool:
    """Whether `version` is in a schema's range of versions, such as "none", "3", "3-5" or "3+"."""
    numbers = [int(number) for number in re.findall(r"\d+", versions)]
    return bool(numbers) and numbers[0] <= version and ("+" in versions or version <= numbers[-1])


@dataclass(frozen=True)
class Length:
    field: str
    is_array: bool
    position: int
    width: int
    """The width of the length field in bytes. 1 means a varint."""


class Body:
    """A minimal request body.

    Each array has one element, so that nested arrays are present too. Nearly everything else is
    empty or zero.
    """

    def __init__(self, schema: Schema, version: int) -> None:
        self.data = bytearray()
        self.lengths: list[Length] = []
        self._version = version
        self._flexible = includes(schema["flexibleVersions"], version)
        self._common = {each["name"]: each["fields"] for each in schema.get("commonStructs", [])}
        self._structure("header", [])
        self._structure(schema["name"], schema["fields"])

    def _structure(self, path: str, fields: list[Schema]) -> None:
        present = [field for field in fields if includes(field["versions"], self._version)]
        tagged = sorted((field for field in present if "tag" in field), key=lambda it: it["tag"])
        for field in present:
            if field not in tagged:
                self._value(f"{path}.{field['name']}", field["type"], field)
        if self._flexible:
            self.lengths.append(Length(f"the tags of {path}", False, len(self.data), 1))
            self.data.append(len(tagged))
            for field in tagged:
                self.data += bytes([field["tag"], 0])
                start = len(self.data)
                self._value(f"{path}.{field['name']}", field["type"], field)
                self.data[start - 1] = len(self.data) - start

    def _value(self, path: str, kind: str, field: Schema) -> None:
        if kind.startswith("[]"):
            self._length(path, count=1, classic_width=4)
            self._value(f"{path}[0]", kind[2:], field)
        elif kind in ("string", "bytes", "records"):
            self._length(path, count=0, classic_width=2 if kind == "string" else 4)
        elif kind in _WIDTHS:
            self.data += _NOT_ZERO.get(field["name"].removesuffix("Filter"), 0).to_bytes(
                _WIDTHS[kind]
            )
        else:
            nullable = includes(field.get("nullableVersions", "none"), self._version)
            if nullable and kind == field["type"]:
                self.data.append(1)  # the structure is present
            self._structure(path, field.get("fields") or self._common[kind])

    def _length(self, path: str, count: int, classic_width: int) -> None:
        width = 1 if self._flexible else classic_width
        self.lengths.append(Length(path, count > 0, len(self.data), width))
        self.data += (count + self._flexible).to_bytes(width)
