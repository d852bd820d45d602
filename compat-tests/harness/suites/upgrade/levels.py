"""What `ottla cluster upgrade` must say and do."""

from collections.abc import Sequence

from harness.broker import Endpoint
from harness.check import Context
from harness.expect import expect_equal, expect_match
from harness.suites.commands.program import Program, expect_soon

NEWEST = 2
"""The newest cluster level that the program under test supports."""


class Levels:
    """Runs `ottla cluster upgrade` from the program under test, whatever the nodes run."""

    def __init__(self, context: Context, cluster: Endpoint) -> None:
        self._program = Program(context, "--bootstrap-server", cluster.address)

    def expect_status(self, level: int, behind: Sequence[int]) -> None:
        expected = _report(level, behind, executed=False)
        expect_soon(lambda: self._program.json("cluster", "upgrade"), expected, "the level")

    def expect_held_back(self, level: int, behind: Sequence[int]) -> None:
        """Requires that the upgrade is refused, and names the nodes in `behind`.

        It is first tried at once, because it must be refused even before the status has settled.
        """
        self._program.finished("cluster", "upgrade", "--execute", status=1)
        self.expect_status(level, behind)
        refusal = self._program.finished("cluster", "upgrade", "--execute", status=1).stderr
        expect_match(f"these nodes .*: {', '.join(map(str, behind))};", refusal)

    def raise_to_newest(self) -> None:
        found = self._program.json("cluster", "upgrade", "--execute")
        expect_equal(found, _report(NEWEST, [], executed=True), "the report of the upgrade")

    def expect_nothing_to_do(self) -> None:
        self.expect_status(NEWEST, [])
        found = self._program.json("cluster", "upgrade", "--execute")
        expect_equal(found, _report(NEWEST, [], executed=False), "the report of a needless upgrade")


def new_cluster(context: Context) -> None:
    """A new cluster, of three nodes or of one, begins at the newest level."""
    Levels(context, context.cluster()).expect_nothing_to_do()
    Levels(context, context.broker()).expect_nothing_to_do()


def _report(level: int, behind: Sequence[int], *, executed: bool) -> dict[str, object]:
    return {"level": level, "newest": NEWEST, "behind": list(behind), "executed": executed}
