"""Assertions and waits. Each raises Failure with what was expected and what was found."""

import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pprint import pformat
from typing import NoReturn, TypeVar

T = TypeVar("T")


class Failure(Exception):
    """A check did not hold, or could not run."""


def expect(condition: bool, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def expect_equal(actual: T, expected: T, what: str) -> None:
    if actual == expected:
        return
    if isinstance(actual, list) and isinstance(expected, list):
        what += f" ({len(actual)} items, {len(expected)} expected)"
        for index, (found, wanted) in enumerate(zip(actual, expected, strict=False)):
            expect_equal(found, wanted, f"{what}, item {index}")
    raise Failure(f"{what}\nexpected: {pformat(expected)[:2000]}\nfound: {pformat(actual)[:2000]}")


def expect_match(pattern: str, text: str) -> re.Match[str]:
    """Searches `text`, with ^ and $ matching at each line."""
    match = re.search(pattern, text, re.MULTILINE)
    if match is None:
        raise Failure(f"nothing matches {pattern!r} in:\n{text[-2000:]}")
    return match


def wait_until(condition: Callable[[], bool], what: str, seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        expect(time.monotonic() < deadline, f"waited {seconds} s for {what}")
        time.sleep(0.05)


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    """After `seconds`, raises a Failure in the main thread, wherever that thread is waiting."""

    def expire(*_: object) -> NoReturn:
        raise Failure(f"not finished after {seconds} s")

    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
