"""What all commands share: --verbose, errors without tracebacks, exit statuses and plain output.

A question is answered by a whole command, so the running one can also be written again with other flags.
"""

import base64
import json
import logging
import math
import os
import shlex
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from shardwright import storage
from shardwright.errors import Error, UsageError, addressing, option, printable
from shardwright.questions import Answer, answered_by_commands


@addressing(command_line=True)
def with_answers(context: click.Context, arguments: Sequence[str], answers: Sequence[Answer]) -> str:
    """`arguments` are the words that followed the command's name."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    path, command = context.command_path.removeprefix(context.find_root().command_path).split(), context.command
    positional, flags = _parse(command, arguments[:cut])
    for answer in answers:
        if answer.source:
            assert context.parent is not None and isinstance(context.parent.command, click.Group)
            name, *positional = answer.source.arguments
            path, command = [*path[:-1], name], context.parent.command.commands[name]
            flags = [flag for flag in flags if _option(command, flag[0])]
        added = [_parse(command, shlex.split(option(*pair)))[1] for pair in answer.options.items()]
        replaced = [_option(command, option(keyword)) for keyword in answer.without]
        replaced += [found for own in added if (found := _option(command, own[0][0])) and not found.multiple]
        flags = [flag for flag in flags if _option(command, flag[0]) not in replaced]
        flags += [flag for own in added for flag in own if flag not in flags]
    words = ["shardwright", *path, *positional, *(word for flag in flags for word in flag), *arguments[cut:]]
    return shlex.join(map(storage.without_secrets, words))


def _option(command: click.Command, word: str) -> click.Option | None:
    """The option of a word such as --seed, --seed=1, -o or -oout."""
    name = word.partition("=")[0] if word.startswith("--") else word[:2]
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    return next((found for found in options if name in (*found.opts, *found.secondary_opts)), None)


def _parse(command: click.Command, words: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The positional arguments, and each flag with its value."""
    positional, flags, left = [], [], list(words)
    while left:
        word = left.pop(0)
        found = _option(command, word)
        if found is None:
            positional.append(word)
            continue
        takes_next = not found.is_flag and word in found.opts and bool(left) and _option(command, left[0]) is None
        flags.append([word, left.pop(0)] if takes_next else [word])
    return positional, flags


_VERBOSE, _ARGUMENTS = "shardwright.verbose", "shardwright.arguments"


def _verbose_option() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta[_VERBOSE] = value or context.meta.get(_VERBOSE, False)

    return click.Option(
        ["--verbose"],
        is_flag=True,
        expose_value=False,
        callback=remember,
        help="Show tracebacks and the libraries' logs.",
    )


def is_verbose() -> bool:
    return bool(click.get_current_context().meta.get(_VERBOSE))


class Command(click.Command):
    resumes = False  # Whether running it again goes on where it was stopped.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(_verbose_option())

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        arguments = list(args)  # The parser uses them up.
        context = super().make_context(info_name, args, parent, **extra)
        context.meta[_ARGUMENTS] = arguments
        return context

    def invoke(self, context: click.Context) -> Any:
        writer = partial(with_answers, context, context.meta[_ARGUMENTS])
        with addressing(command_line=True), answered_by_commands(writer):
            return self._invoke(context)

    def _invoke(self, context: click.Context) -> Any:
        if is_verbose():
            logging.basicConfig(level=logging.INFO)
            return super().invoke(context)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        logging.disable(logging.CRITICAL)
        try:
            with warnings.catch_warnings(action="ignore"):
                return super().invoke(context)
        except Error as error:
            click.echo(f"Error: {printable(storage.without_secrets(str(error)))}", err=True)
            context.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            advice = " The same command resumes." if self.resumes else ""
            click.echo(f"\nInterrupted.{advice}", err=True)
            context.exit(130)
        finally:
            logging.disable(logging.NOTSET)


class Group(click.Group):
    command_class = Command
    group_class = type

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(_verbose_option())

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


def say(text: object) -> None:
    click.echo(printable(str(text)))


def say_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def as_json_value(value: Any) -> Any:
    """A value as JSON: bytes in base64, and times, complex numbers, NaN and infinities as text."""
    if hasattr(value, "dtype"):
        if value.dtype.name.startswith(("datetime", "timedelta", "complex")):
            value = value.astype(str)
        value = value.tolist()
    if isinstance(value, list):
        return [as_json_value(item) for item in value]
    if isinstance(value, dict):
        return {key: as_json_value(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. The last may have several lines, and a column with nothing in it is left out."""
    used = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    cells = [[printable(row[index]) for index in used] for row in (headings, *rows)]
    widths = [max(len(row[index]) for row in cells) + 2 for index in range(len(used) - 1)]
    lines = ("".join(map(str.ljust, row, widths)) + row[-1].replace("\n", "\n" + " " * sum(widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
version_option = click.option("--version", type=int, metavar="N", help="One that `log` lists; by default the newest.")
workers_option = click.option("--workers", type=int, metavar="N", help="How many to run; one for each core by default.")
