"""Small histories, correct and faulty, each with the anomalies that the checker must find."""

from dataclasses import dataclass, replace
from typing import Any, get_args

from harness.expect import expect_equal
from harness.faults.checker import Kind, anomalies
from harness.faults.history import parse


@dataclass(frozen=True)
class Example:
    name: str
    kinds: str
    writer: str
    """Journal lines, separated by semicolons."""
    final: str
    """The final consumer's reads, as VALUE PARTITION OFFSET, separated by semicolons."""
    live: str | None = None
    """What a consumer read during the faults, if that differs from `final`."""
    copied: tuple[str, ...] = ()
    repeated: str = ""
    """Semicolon-separated stored copies, as VALUE PARTITION OFFSET PRODUCER_ID EPOCH SEQUENCE."""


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

EXPIRY = "expired p:1 Timeout"
TWICE = f"{BOTH} ; p:2 a 2"
FIRST_COPY = "p:2 a 1 7 0 1"
RESENT = Example(
    "resent behind an expired batch",
    "",
    f"{SENT} ; {EXPIRY} ; acknowledged p:2 2",
    TWICE,
    repeated=f"{FIRST_COPY} ; p:2 a 2 7 1 0",
)
THREE_SENT = f"{SENT} ; send p:3 a -"
WITH_COPIER = f"{RESENT.writer} ; send c:1 b p:1 ; send c:2 b p:2 ; send c:3 b p:2 ; send c:4 b p:2"
COPIED_ONCE = f"{TWICE} ; c:1 b 0 ; c:2 b 1"


def _unlike(name: str, kinds: str, **changes: Any) -> Example:
    """Returns a variant of RESENT, the one kind of duplicate that the checker excuses."""
    return replace(RESENT, name=f"resent, but {name}", kinds=kinds, **changes)


RESENDS = (
    RESENT,
    _unlike("with no outcome", "", writer=f"{SENT} ; {EXPIRY}"),
    _unlike(
        "two records",
        "",
        writer=f"{THREE_SENT} ; {EXPIRY}",
        final=f"{BOTH} ; p:3 a 2 ; p:2 a 3 ; p:3 a 4",
        repeated=f"{FIRST_COPY} ; p:3 a 2 7 0 2 ; p:2 a 3 7 1 0 ; p:3 a 4 7 1 1",
    ),
    _unlike("the log was not asked", "doubled disputed", repeated=""),
    _unlike("in one epoch", "doubled disputed", repeated="p:2 a 1 7 0 0 ; p:2 a 2 7 0 0"),
    _unlike("in an older epoch", "doubled disputed", repeated="p:2 a 1 7 2 1 ; p:2 a 2 7 1 0"),
    _unlike("by another producer", "doubled disputed", repeated=f"{FIRST_COPY} ; p:2 a 2 8 1 0"),
    _unlike("not from sequence 0", "doubled disputed", repeated=f"{FIRST_COPY} ; p:2 a 2 7 1 1"),
    _unlike("nothing expired", "doubled", writer=SENT),
    _unlike("the error came in time", "doubled", writer=f"{SENT} ; unknown p:1 Network"),
    _unlike("only itself expired", "doubled", writer=f"{SENT} ; expired p:2 Timeout"),
    _unlike("a later one expired", "doubled", writer=f"{THREE_SENT} ; expired p:3 Timeout"),
    _unlike("sent after the expiry", "doubled", writer=f"send p:1 a - ; {EXPIRY} ; send p:2 a -"),
    _unlike("answered before", "doubled", writer=f"{SENT} ; acknowledged p:2 -1 ; {EXPIRY}"),
    _unlike(
        "another partition's", "doubled", writer=f"send p:0 b - ; {SENT} ; expired p:0 Timeout"
    ),
    _unlike("another's expired", "doubled", writer=f"send q:1 a - ; {SENT} ; expired q:1 Timeout"),
    _unlike("in a transaction", "doubled", writer=f"begin ; {SENT} ; {EXPIRY} ; end committed"),
    _unlike(
        "twice for one expiry",
        "doubled",
        writer=f"{SENT} ; {EXPIRY}",
        final=f"{TWICE} ; p:2 a 3",
        repeated=f"{RESENT.repeated} ; p:2 a 3 7 2 0",
    ),
    _unlike("acknowledged at first", "disputed", writer=f"{SENT} ; {EXPIRY} ; acknowledged p:2 1"),
    _unlike("also delivered twice", "doubled", live=f"{TWICE} ; p:2 a 2"),
    _unlike("a live reader skipped it", "lost", live=BOTH),
    *(
        replace(RESENT, name=name, kinds=kinds, writer=WITH_COPIER, final=final, copied=("a",))
        for name, kinds, final in (
            ("resent, and both copied", "", f"{COPIED_ONCE} ; c:3 b 2"),
            ("resent, and one copied", "lost", COPIED_ONCE),
            ("resent, and copied three times", "doubled", f"{COPIED_ONCE} ; c:3 b 2 ; c:4 b 3"),
        )
    ),
)


def check_examples() -> None:
    for example in (*EXAMPLES, *RESENDS):
        live = {"live": _reads(example.final if example.live is None else example.live)}
        repeated = [f"stored {copy}" for copy in example.repeated.split(";") if copy]
        writers = [example.writer.split(";")]
        history = parse(writers, _reads(example.final), live, example.copied, repeated)
        found: set[str] = {anomaly.kind for anomaly in anomalies(history)}
        expect_equal(found, set(example.kinds.split()), f"the anomalies in '{example.name}'")
    shown = {example.kinds for example in EXAMPLES}
    expect_equal(set(get_args(Kind)) - shown, set(), "the kinds that no example shows alone")


def _reads(text: str) -> list[str]:
    return [f"read {read}" for read in text.split(";") if read]
