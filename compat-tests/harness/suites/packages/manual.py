"""Reads the commands and examples in docs/installing.md, so that the checks run those very ones."""

import re
from pathlib import Path

from harness.expect import expect_match
from harness.paths import REPOSITORY


def code_under(heading: str) -> str:
    """Returns the first block of code after the heading."""
    page = (REPOSITORY / "docs" / "installing.md").read_text()
    return expect_match(rf"(?s)^#+ {re.escape(heading)}\n.*?^```\w+\n(.*?)^```$", page)[1]


def write_example(heading: str, folder: Path) -> Path:
    """Writes an example to the file that the comment in its first line names."""
    code = code_under(heading)
    path = folder / expect_match(r"\A(?:#|//) (\S+)$", code)[1]
    path.write_text(code)
    return path
