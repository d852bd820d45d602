"""The fixtures that pytest finds through the wheel's entry point."""

from collections.abc import Iterator, Mapping

import pytest

from ottla import Broker, start_broker


@pytest.fixture
def ottla_settings() -> Mapping[str, str | int | bool]:
    """The settings of `ottla_broker`, by Kafka's names. Override or parametrize this fixture."""
    return {}


@pytest.fixture
def ottla_broker(ottla_settings: Mapping[str, str | int | bool]) -> Iterator[Broker]:
    """A new, empty broker for one test. Connect to its `bootstrap_servers`."""
    with start_broker(ottla_settings) as broker:
        yield broker
        # pytest shows this output with the report of a failed test.
        print(broker.log(), end="")
