"""The command line, input and output that the Python drivers share. See README.md."""

import logging
import os
import signal
import ssl
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Login(NamedTuple):
    ca_file: str
    mechanism: str
    user: str
    password: str


BOOTSTRAP = sys.argv[1]
LOGIN = (
    Login(*(os.environ[f"DRIVER_{field.upper()}"] for field in Login._fields))
    if "DRIVER_MECHANISM" in os.environ
    else None
)


def librdkafka_settings() -> dict[str, str]:
    if LOGIN is None:
        return {"bootstrap.servers": BOOTSTRAP}
    return {
        "bootstrap.servers": BOOTSTRAP,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": LOGIN.ca_file,
        "sasl.mechanism": LOGIN.mechanism,
        "sasl.username": LOGIN.user,
        "sasl.password": LOGIN.password,
    }


def python_settings() -> dict[str, object]:
    """Returns the connection settings for kafka-python and aiokafka, which use the same names."""
    if LOGIN is None:
        return {"bootstrap_servers": BOOTSTRAP}
    return {
        "bootstrap_servers": BOOTSTRAP,
        "security_protocol": "SASL_SSL",
        "ssl_context": ssl.create_default_context(cafile=LOGIN.ca_file),
        "sasl_mechanism": LOGIN.mechanism,
        "sasl_plain_username": LOGIN.user,
        "sasl_plain_password": LOGIN.password,
    }


def dispatch(**verbs: Callable[..., T]) -> T:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    return verbs[sys.argv[2]](*sys.argv[3:])


def input_records() -> Iterator[tuple[int, int, bytes, bytes]]:
    """Yields partition, timestamp, key and value."""
    for line in sys.stdin.buffer:
        partition, timestamp, key, value = line.split()
        yield int(partition), int(timestamp), key, value


def watch_input() -> Callable[[], bool]:
    """Returns a function that says whether the input is still open."""
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    return reader.is_alive


@contextmanager
def until_input_closes() -> Iterator[None]:
    """Ends the block as Ctrl-C would, once the input is closed."""
    main_thread = threading.get_ident()

    def interrupt() -> None:
        sys.stdin.read()
        signal.pthread_kill(main_thread, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        threading.Thread(target=interrupt, daemon=True).start()
        yield


def report(*words: object) -> None:
    print(*(word.decode() if isinstance(word, bytes) else word for word in words), flush=True)


def format_headers(headers: Iterable[tuple[str, bytes]]) -> str:
    return ",".join(f"{name}={value.decode()}" for name, value in headers)


class Assignment:
    """Reports the assignment whenever it differs from the last one."""

    def __init__(self) -> None:
        self._last: list[int] = []

    def update(self, partitions: Iterable[int]) -> None:
        current = sorted(partitions)
        if current != self._last:
            report("assignment", *current)
            self._last = current
