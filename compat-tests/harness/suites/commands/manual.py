"""What explains the commands: --help, the completions and docs/commands.md."""

import re

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.paths import REPOSITORY
from harness.suites.commands.program import Program

REFERENCE = REPOSITORY / "docs" / "commands.md"
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
COMPLETE = """
source <("$0" completions bash)
read -r function < <(complete -p ottla | sed -E 's/.*-F ([^ ]+).*/\\1/')
COMP_WORDS=(ottla "$@") COMP_CWORD=$#
"$function" ottla "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""
"""A bash script that prints the completions of its last argument."""


def every_help_has_examples(context: Context) -> None:
    for command, text in _helps(context).items():
        _, _, examples = text.partition("\nExamples:\n")
        expect(bool(examples), f"`{command} --help` has no examples")
        expect_match(rf"\b{command.split()[-1]}\b", examples)


def reference_is_complete(context: Context) -> None:
    """docs/commands.md must name every command and flag, and no flag that does not exist."""
    helps, reference = _helps(context), REFERENCE.read_text()
    expect_equal([name for name in helps if name not in reference], [], "undocumented commands")
    flags = set(re.findall(FLAG, "".join(helps.values())))
    expect_equal(set(re.findall(FLAG, reference)) ^ flags, set(), "flags that only one side has")


def completions(context: Context) -> None:
    for words, offered in (
        (["gro"], "group"),
        (["topic", "des"], "describe"),
        (["consume", "orders", "--read"], "--read-committed"),
        (["produce", "orders", "--compression", "z"], "zstd"),
    ):
        bash = context.processes.start("bash", ["bash", "-c", COMPLETE, context.ottla, *words])
        bash.finish()
        expect_equal([bash.stdout, bash.stderr], [f"{offered}\n", ""], f"the completion of {words}")
    for shell, start in (("zsh", "#compdef ottla"), ("fish", "complete -c ottla")):
        expect_match(f"^{start}", Program(context).run("completions", shell))


def _helps(context: Context, *words: str) -> dict[str, str]:
    """Returns the --help of a command and all its subcommands, keyed like `ottla topic list`."""
    text = Program(context).run(*words, "--help")
    helps = {" ".join(["ottla", *words]): text}
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  ([a-z-]+)", listing, re.MULTILINE):
        if name != "help":
            helps |= _helps(context, *words, name)
    return helps
