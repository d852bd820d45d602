"""Small histories, sound and broken, with all that the checker must find in each."""

from typing import NamedTuple, get_args

from harness.expect import expect_equal
from harness.faults.checker import Kind, anomalies
from harness.faults.history import parse


class Example(NamedTuple):
    name: str
    kinds: str
    writer: str
    """Journal lines, separated by semicolons."""
    final: str
    """Reads as VALUE PARTITION OFFSET, separated likewise."""
    live: str | None = None
    """If it differs from `final`."""
    copied: tuple[str, ...] = ()


SENT = "send p:1 a - ; send p:2 a -"
ACKNOWLEDGED = f"{SENT} ; acknowledged p:1 0 ; acknowledged p:2 1"
ONE, BOTH = "p:1 a 0", "p:1 a 0 ; p:2 a 1"
COPIED = "send p:1 a - ; send c:1 b p:1 ; send c:2 b p:1"

EXAMPLES = (
    Example("acknowledged and read", "", ACKNOWLEDGED, BOTH),
    Example("acknowledged without an offset", "", f"{SENT} ; acknowledged p:2 -1", BOTH),
    Example("unknown, so present or not", "", f"{SENT} ; unknown p:1 Timeout", "p:2 a 0"),
    Example("committed and read", "", f"begin ; {ACKNOWLEDGED} ; end committed", BOTH),
    Example("aborted and hidden", "", f"begin ; {ACKNOWLEDGED} ; end aborted", ""),
    Example("unknown commit, present", "", f"begin ; {ACKNOWLEDGED} ; end unknown", BOTH),
    Example("unknown commit, absent", "", f"begin ; {ACKNOWLEDGED} ; end unknown", ""),
    Example("copied once", "", COPIED, f"{ONE} ; c:2 b 2", copied=("a",)),
    Example("acknowledged and gone", "lost", ACKNOWLEDGED, ONE),
    Example("committed and gone", "lost", f"begin ; {SENT} ; end committed", ""),
    Example("read and then gone", "lost", SENT, ONE, live=BOTH),
    Example("skipped by a live reader", "lost", SENT, BOTH, live="p:2 a 1"),
    Example("never copied", "lost", COPIED, ONE, copied=("a",)),
    Example("appended twice", "doubled", SENT, f"{ONE} ; p:1 a 1"),
    Example("delivered twice", "doubled", SENT, ONE, live=f"{ONE} ; {ONE}"),
    Example("copied twice", "doubled", COPIED, f"{ONE} ; c:1 b 0 ; c:2 b 1", copied=("a",)),
    Example("appended out of order", "reordered", SENT, "p:2 a 0 ; p:1 a 1"),
    Example("delivered out of order", "reordered", SENT, BOTH, live=f"p:2 a 1 ; {ONE}"),
    Example("aborted and read", "aborted", f"begin ; {SENT} ; end aborted", BOTH),
    Example("read before its abort", "aborted lost", f"begin ; {SENT} ; end aborted", "", live=ONE),
    Example("failed and read", "aborted", f"{SENT} ; failed p:1 Timeout", BOTH),
    Example("half of an unknown commit", "partial", f"begin ; {SENT} ; end unknown", ONE),
    Example("half of a commit", "lost partial", f"begin ; {SENT} ; end committed", ONE),
    Example("acknowledged elsewhere", "disputed", f"{SENT} ; acknowledged p:1 5", ONE),
    Example("moved after a read", "disputed", SENT, ONE, live="p:1 a 3"),
    Example("two values read at one offset", "disputed lost", SENT, ONE, live="p:2 a 0"),
    Example(
        "one offset acknowledged twice",
        "disputed",
        f"begin ; {SENT} ; acknowledged p:1 0 ; acknowledged p:2 0 ; end aborted",
        "",
    ),
    Example("never sent", "invented", SENT, "garbage a 0"),
    Example("in another partition", "invented", SENT, "p:1 b 0"),
    Example("a copy of nothing", "invented", COPIED, "c:1 b 0"),
)


def check_examples() -> None:
    for example in EXAMPLES:
        live = {"live": _reads(example.final if example.live is None else example.live)}
        history = parse([example.writer.split(";")], _reads(example.final), live, example.copied)
        found: set[str] = {anomaly.kind for anomaly in anomalies(history)}
        expect_equal(found, set(example.kinds.split()), f"the anomalies in '{example.name}'")
    shown = {example.kinds for example in EXAMPLES}
    expect_equal(set(get_args(Kind)) - shown, set(), "the kinds that no example shows alone")


def _reads(text: str) -> list[str]:
    return [f"read {read}" for read in text.split(";") if read]
