"""Checks that no wrong data is stored, served or acknowledged, and no wrong client is let in."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.faults import expiry, programs
from harness.matrix import LIBRDKAFKA, MATRIX
from harness.suites.disks.filesystems import require_mounts
from harness.suites.integrity import (
    absence,
    directories,
    oauth,
    producers,
    providers,
    serving,
    truststore,
    volumes,
)
from harness.toolchain import require


def checks() -> list[Check]:
    kcat, strace = partial(require, "kcat"), partial(require, "strace")
    return [
        *(
            Check(
                f"integrity/recreated-topic/{client.name}",
                partial(producers.outlive_their_topic, client),
                [client.build],
            )
            for client in MATRIX
            if client.name in ("confluent-kafka", "aiokafka", "kafkajs")
        ),
        _own("pipelined/first-batch", producers.behind_a_refused_first_batch),
        _own("pipelined/later-batch", producers.behind_a_refused_later_batch),
        _own("pipelined/librdkafka", producers.librdkafka_doubles_nothing, LIBRDKAFKA.build),
        _own("absence/tombstones", absence.from_compaction, kcat),
        _own("absence/metadata-log", absence.from_a_long_metadata_log),
        _own("absence/metadata-snapshot", absence.from_a_large_snapshot),
        _own("absence/deletions", absence.from_many_deletions),
        _own("serving/overlayfs", serving.no_changed_byte_from_overlayfs, require_mounts),
        _own("serving/no-sendfile", serving.without_sendfile, strace),
        *(
            _own(f"directory/{name}/{aspect.__name__}", partial(aspect, loss))
            for name, loss in directories.LOSSES.items()
            for aspect in (directories.writes, directories.health)
        ),
        _own("providers/declared", providers.declared),
        _own("providers/undeclared", providers.undeclared),
        _own("providers/hidden", providers.hidden),
        _own("providers/refused", providers.refused),
        *(
            _own(f"volumes/{path.rpartition('/')[2]}", partial(volumes.at_another_default, path))
            for path in volumes.OTHER_DEFAULTS
        ),
        _own("volumes/usual-path-has-data", volumes.beside_data_at_the_usual_path),
        _own("volumes/parent", volumes.at_the_parent_of_the_usual_path),
        Check("integrity/truststore", truststore.ignores_the_chain_of_a_key),
        *(
            _own(f"oauth/{claim}", partial(oauth.without_an_expected, claim))
            for claim in oauth.CLAIMS
        ),
    ]


def slow_checks() -> list[Check]:
    """Returns the checks that only compat-tests/integrity/run includes."""
    return [
        Check("integrity/one-in-flight", expiry.with_one_request_in_flight, [programs.build_java]),
    ]


def _own(name: str, run: Callable[[Context], None], *needs: Callable[[], object]) -> Check:
    return Check(f"integrity/{name}", run, needs, ottla_only=True)
