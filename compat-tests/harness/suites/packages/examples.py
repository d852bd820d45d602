"""Runs the manual's examples, with real clients, in the projects where ottla is installed."""

from pathlib import Path

from harness.check import Context
from harness.expect import expect_equal, expect_match
from harness.suites.packages import manual
from harness.suites.packages.brokers import expect_no_directory
from harness.suites.packages.projects import Project

FAILING_TEST = """\
def test_fails(ottla_broker):
    assert not ottla_broker.bootstrap_servers
"""


def in_python(context: Context, project: Project) -> None:
    test = manual.write_example("With pytest", project.folder)
    expect_match("^=+ 1 passed in ", _pytest(context, project, test, status=0))

    script = manual.write_example("In other Python code", project.folder)
    python = project.start(context, "python", [project.ottla.with_name("python"), script])
    python.finish()
    expect_equal(python.stdout, "['orders']\n", "what the example printed")
    expect_no_directory(context)


def log_of_a_failed_test(context: Context, project: Project) -> None:
    test = project.folder / "test_failing.py"
    test.write_text(FAILING_TEST)
    report = _pytest(context, project, test, status=1)
    expect_match("Captured stdout teardown -+\n.* INFO ", report)
    expect_no_directory(context)


def in_node(context: Context, project: Project) -> None:
    test = manual.write_example("In Node.js", project.folder)
    node = project.start(context, "node", ["node", "--test", "--test-reporter=tap", test])
    node.finish()
    expect_match("^ok 1 - an order reaches billing$", node.stdout)
    expect_no_directory(context)


def _pytest(context: Context, project: Project, test: Path, status: int) -> str:
    pytest = project.start(context, "pytest", [project.ottla.with_name("pytest"), "-Werror", test])
    pytest.finish(status=status)
    return pytest.stdout
