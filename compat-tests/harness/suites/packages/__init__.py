"""Checks the release files: the archive, the wheel and the npm package, as a user installs them."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.suites.packages import brokers, command, examples, files, projects
from harness.suites.packages.files import Dist
from harness.suites.packages.projects import Project

Installer = Callable[[Context, Dist], Project]

INSTALLERS: dict[str, Installer] = {"python": projects.with_pip, "node": projects.with_npm}
IN_BOTH_LANGUAGES: dict[str, Callable[[Context, Project], None]] = {
    "command": command.passes_on_signals_and_status,
    "stop": brokers.stops_and_cleans_up,
    "abandoned": brokers.ends_with_the_test_process,
    "killed-test": brokers.ends_with_a_killed_test_process,
    "crashed-broker": brokers.reports_a_crash,
    "bad-setting": brokers.reports_a_bad_setting,
    "settings": brokers.takes_only_the_settings_of_the_test,
    "disk": brokers.takes_little_disk,
}
IN_ONE_LANGUAGE: dict[str, dict[str, Callable[[Context, Project], None]]] = {
    "python": {"examples": examples.in_python, "failed-test": examples.log_of_a_failed_test},
    "node": {"examples": examples.in_node, "other-platform": command.on_another_platform},
}


def checks() -> list[Check]:
    """The checks of files that are built from the binary under test."""
    return [
        *checks_of(files.built),
        _check("reproducible", files.are_reproducible),
        _check("wrong-program", files.refuse_a_wrong_program),
    ]


def checks_of(dist: Callable[[Context], Dist]) -> list[Check]:
    """The checks of the files that `dist` returns. They must hold the binary under test."""

    def installed(
        install: Installer, run: Callable[[Context, Project], None], context: Context
    ) -> None:
        run(context, install(context, dist(context)))

    return [
        _check("files", lambda context: files.are_complete(context, dist(context))),
        _check("archive", lambda context: projects.from_the_archive(context, dist(context))),
        *(
            _check(f"{language}/{name}", partial(installed, install, run))
            for language, install in INSTALLERS.items()
            for name, run in {**IN_ONE_LANGUAGE[language], **IN_BOTH_LANGUAGES}.items()
        ),
    ]


def _check(name: str, run: Callable[[Context], None]) -> Check:
    # The first check to run also builds the files, which for a debug binary takes minutes.
    return Check(f"packages/{name}", run, seconds=600, ottla_only=True)
