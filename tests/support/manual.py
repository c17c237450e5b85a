"""Runs the code blocks of the manual's pages, as a reader who follows a page from top to bottom would.

Every `python` block of a page runs in one namespace, and every `shardwright` line of an `sh` block must exit with 0, or
with N if its comment says "exits with N", or with 1 if the page shows it to print "FAILED". Each page starts
in an empty folder.

A block marked `python title="NAME.py"` is saved under that name instead, and a line `python NAME.py ...` runs it.
A `text` block right after another block is what that block, or its last command, must print.

What a page takes for granted comes from `tests/docs/NAME.py`, if there is one, for `docs/NAME.md` or `README.md`
(as `readme`). All of its parts may be left out:

    SLOW = True                  the page runs in `make test-all` only
    NEEDS = ["nvidia.dali"]      the page is skipped without these modules
    VARYING = r"loss \\S+"       what may differ from the output that the page shows
    def set_up(run): ...         makes files in the current folder, and fills in the `Run`
    def before_each(code): ...   is called before each block or command, for instance to clear `out/`
    def check(run): ...          asserts what the page's code has left behind
"""

import io
import itertools
import re
import runpy
import shlex
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path

import click
from markdown_it import MarkdownIt

from shardwright.cli import main
from support import ROOT, cli, python

SET_UPS = ROOT / "tests" / "docs"
LOOPBACK = "127.0.0.1"
_MISNAMED_LANGUAGES = ("py", "python3", "pycon", "bash", "shell", "console")
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>"}


@dataclass(frozen=True)
class Example:
    """A Python block, or one command of a shell block.

    Attributes:
        line: Counted from 1.
        shown: What the page says that it prints, if it does.
        file: The name under which the reader saves it, if it is a script.
    """

    page: Path
    line: int
    language: str
    code: str
    shown: str | None = None
    file: str | None = None

    @property
    def place(self):
        return f"{self.page.name}, line {self.line}"

    @property
    def is_command(self):
        return self.language == "sh" and self.code.split()[0] == "shardwright"

    @property
    def runs_script(self):
        return self.language == "sh" and bool(re.match(r"python \w+\.py\b", self.code))

    @property
    def status(self):
        if stated := re.search(r"#.*exits with (\d+)", self.code):
            return int(stated[1])
        return 1 if "FAILED" in (self.shown or "") else 0

    @property
    def is_other_program(self):
        return self.language == "sh" and not self.is_command and not self.runs_script


@dataclass
class Run:
    """One run through a page.

    Attributes:
        names: The namespace of its Python blocks.
        replacements: Text to change before it runs, such as a fixed port for that of the set-up's own server.
        printed: What each example has printed.
        cleanup: Closed when the page is done.
    """

    names: dict = field(default_factory=lambda: {"__name__": "__main__"})
    replacements: dict = field(default_factory=dict)
    printed: list = field(default_factory=list)
    cleanup: ExitStack = field(default_factory=ExitStack)


def examples(page):
    tokens = MarkdownIt().parse(page.read_text())
    for token, following in itertools.pairwise([*tokens, None]):
        if token.type != "fence":
            continue
        language, _, options = token.info.strip().partition(" ")
        first_line = token.map[0] + 2
        if page.name == "api.md":  # Its examples are those of the docstrings, which test_doctests.py runs.
            continue
        assert language not in _MISNAMED_LANGUAGES, f"{page.name}, line {first_line}: mark the block python or sh"
        shown = following.content if following and following.info == "text" else None
        if language == "python":
            title = re.fullmatch(r'title="(\w+\.py)"', options)
            yield Example(page, first_line, language, token.content, shown, title[1] if title else None)
        elif language == "sh":
            *earlier, (last_offset, last_command) = _commands(token.content)
            for offset, command in earlier:
                yield Example(page, first_line + offset, language, command)
            yield Example(page, first_line + last_offset, language, last_command, shown)


def _commands(block):
    """Each command, with its continuation lines joined to it, and how many lines of the block come before it."""
    for match in re.finditer(r"^[ \t]*([^#\s](?:\\\n|.)*)", block, re.MULTILINE):
        yield block.count("\n", 0, match.start()), match[1].replace("\\\n", " ")


def set_up_of(page):
    path = SET_UPS / f"{page.stem.lower()}.py"
    return runpy.run_path(str(path)) if path.exists() else {}


def outside_hosts(code):
    """The hosts and buckets that some code names, other than loopback."""
    in_urls = re.findall(r"\b(?!file:)\w+://([^\s/:'\"]+)", code)
    addresses = re.findall(r"\b\d+\.\d+\.\d+\.\d+\b", code)
    return {*in_urls, *addresses} - {LOOPBACK}


def _arguments(command):
    """What follows the program's name, and the file to which the output is redirected, if any."""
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
    printed = _execute(example, code, run.names)
    run.printed.append(printed)
    if example.shown is not None:
        varying = set_up.get("VARYING")
        found, shown = (re.sub(varying, "...", text) if varying else text for text in (printed, example.shown))
        assert found == shown, f"the page shows:\n{example.shown}\nbut it prints:\n{printed}"


def _execute(example, code, names):
    """Do with the code what a reader would, and give what it prints."""
    if example.file:
        Path(example.file).write_text(code)
        return ""
    if example.language == "python":
        with redirect_stdout(io.StringIO()) as printed:
            # With the page's own name and line numbers, tracebacks and AutoGraph find the source.
            exec(compile("\n" * (example.line - 1) + code, example.page, "exec"), names)
        return printed.getvalue()
    words, output = _arguments(code)
    if example.runs_script:
        return python(*words)
    result = cli(*words, status=example.status)
    if output is not None:
        Path(output).write_text(result.stdout)
    return result.stderr + result.stdout  # A command tells of its work before it gives the result.
