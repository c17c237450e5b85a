"""Runs the code blocks of the manual's pages, as a reader who follows a page from top to bottom would.

Every `python` block of a page runs in one namespace, and every `shardwright` line of an `sh` block must exit with 0, or
with N if its comment says "exits with N". Each page starts in an empty folder.

What a page takes for granted comes from `tests/docs/NAME.py`, if there is one, for `docs/NAME.md` or `README.md`
(as `readme`). All of its parts may be left out:

    SLOW = True                  the page runs in `make test-all` only
    NEEDS = ["nvidia.dali"]      the page is skipped without these modules
    def set_up(run): ...         makes files in the current folder, and fills in the `Run`
    def before_each(code): ...   is called before each block or command, for instance to clear `out/`
    def check(run): ...          asserts what the page's code has left behind
"""

import re
import runpy
import shlex
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import click
from markdown_it import MarkdownIt

from helpers import ROOT, cli
from shardwright.cli import main

SET_UPS = ROOT / "tests" / "docs"
LOOPBACK = "127.0.0.1"
_MISNAMED_LANGUAGES = ("py", "python3", "pycon", "bash", "shell", "console")
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>"}


@dataclass(frozen=True)
class Example:
    """A Python block, or one command of a shell block. `line` counts from 1."""

    page: Path
    line: int
    language: str
    code: str

    @property
    def place(self):
        return f"{self.page.name}, line {self.line}"

    @property
    def is_other_program(self):
        return self.language == "sh" and self.code.split()[0] != "shardwright"


@dataclass
class Run:
    """One run through a page.

    Attributes:
        names: The namespace of its Python blocks.
        replacements: Text to change before it runs, such as a fixed port for that of the set-up's own server.
        cleanup: Closed when the page is done.
    """

    names: dict = field(default_factory=lambda: {"__name__": "__main__"})
    replacements: dict = field(default_factory=dict)
    cleanup: ExitStack = field(default_factory=ExitStack)


def examples(page):
    for token in MarkdownIt().parse(page.read_text()):
        if token.type != "fence":
            continue
        language, first_line = token.info.strip(), token.map[0] + 2
        assert language not in _MISNAMED_LANGUAGES, f"{page.name}, line {first_line}: mark the block python or sh"
        if language == "python":
            yield Example(page, first_line, language, token.content)
        elif language == "sh":
            for offset, command in _commands(token.content):
                yield Example(page, first_line + offset, language, command)


def _commands(block):
    """Each command, with its continuation lines joined to it, and how many lines of the block come before it."""
    for match in re.finditer(r"^[ \t]*([^#\s](?:\\\n|.)*)", block, re.MULTILINE):
        yield block.count("\n", 0, match.start()), match[1].replace("\\\n", " ")


def set_up_of(page):
    path = SET_UPS / f"{page.stem.lower()}.py"
    return runpy.run_path(path) if path.exists() else {}


def outside_hosts(code):
    """The hosts and buckets that some code names, other than loopback."""
    in_urls = re.findall(r"\b(?!file:)\w+://([^\s/:'\"]+)", code)
    addresses = re.findall(r"\b\d+\.\d+\.\d+\.\d+\b", code)
    return {*in_urls, *addresses} - {LOOPBACK}


def _arguments(command):
    """What follows `shardwright`, and the file to which the output is redirected, if any."""
    words, output = shlex.split(command, comments=True)[1:], None
    if words[-2:-1] == [">"]:
        words, output = words[:-2], words[-1]
    assert not _SHELL_OPERATORS.intersection(words), "of the shell's operators, only a last `> FILE` is understood"
    return words, output


def parse_command(command):
    """Raise click's error for a wrong subcommand, flag or value. Nothing is run."""
    words, _ = _arguments(command)
    parser = main
    while isinstance(parser, click.Group) and not words[0].startswith("-"):
        name = words.pop(0)
        if name not in parser.commands:
            raise click.UsageError(f"No such command {name!r}.")
        parser = parser.commands[name]
    with suppress(click.exceptions.Exit):  # This is how --help ends.
        parser.make_context(parser.name, words)


def run_page(to_run, set_up):
    """Run some examples of one page, in the current folder."""
    run = Run()
    with run.cleanup:
        if "set_up" in set_up:
            set_up["set_up"](run)
        for example in to_run:
            try:
                _run_example(example, run, set_up)
            except Exception as error:
                error.add_note(f"In {example.place}:\n{example.code}")
                raise
        if "check" in set_up:
            set_up["check"](run)


def _run_example(example, run, set_up):
    code = example.code
    for old, new in run.replacements.items():
        code = code.replace(old, new)
    # TensorFlow and gRPC open their own sockets, which Python cannot watch, so such code must not even start.
    assert not outside_hosts(code), "this names another host: list it in CANNOT_RUN, or replace the host in a set-up"
    if "before_each" in set_up:
        set_up["before_each"](code)
    if example.language == "python":
        # With the page's own name and line numbers, tracebacks and AutoGraph find the source.
        exec(compile("\n" * (example.line - 1) + code, example.page, "exec"), run.names)
        return
    words, output = _arguments(code)
    stated = re.search(r"#.*exits with (\d+)", code)
    result = cli(*words, status=int(stated[1]) if stated else 0)
    if output is not None:
        Path(output).write_text(result.stdout)
