"""What all commands share: --verbose, errors without tracebacks, exit statuses and plain output."""

import json
import logging
import os
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from shardwright import storage
from shardwright.cli.commands import with_answers
from shardwright.errors import Error, UsageError, addressing, printable
from shardwright.questions import answered_by_commands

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


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. The last may have several lines, and a column with nothing in it is left out."""
    used = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    cells = [[printable(row[index]) for index in used] for row in (headings, *rows)]
    widths = [max(len(row[index]) for row in cells) + 2 for index in range(len(used) - 1)]
    lines = ("".join(map(str.ljust, row, widths)) + row[-1].replace("\n", "\n" + " " * sum(widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
workers_option = click.option("--workers", type=int, metavar="N", help="How many to run; one for each core by default.")
