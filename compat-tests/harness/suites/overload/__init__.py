"""Bad input, and more load than the broker can take."""

from functools import partial

from harness.check import Check
from harness.suites.overload import bombs, crowd, lengths, slow
from harness.toolchain import kafka_classpath, require


def checks() -> list[Check]:
    prlimit = partial(require, "prlimit")
    return [
        Check(
            "overload/lengths", lengths.false_lengths, [prlimit, kafka_classpath], ottla_only=True
        ),
        Check("overload/bombs", bombs.compression_bombs, [prlimit], ottla_only=True),
        Check("overload/stalled-frames", crowd.stalled_frames, ottla_only=True),
        Check("overload/connection-limits", crowd.connection_limits, ottla_only=True),
        Check("overload/slow-clients", slow.slow_clients, ottla_only=True),
    ]
