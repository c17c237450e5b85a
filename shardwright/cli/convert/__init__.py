"""`shardwright convert KIND`: a command for each source in the catalog, with a flag for each of its options."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import click

from shardwright.cli.convert.options import ConvertCommand, converting
from shardwright.cli.shell import Group
from shardwright.converters import catalog
from shardwright.converters.options import Flag
from shardwright.errors import UsageError


class _SourceCommands(Mapping[str, click.Command]):
    """Builds a command when it is first asked for."""

    def __getitem__(self, kind: str) -> click.Command:
        return _build_command(kind)

    def __iter__(self) -> Iterator[str]:
        return iter(catalog.SOURCES)

    def __len__(self) -> int:
        return len(catalog.SOURCES)


@click.group(cls=Group, commands=_SourceCommands())
def convert() -> None:
    """Convert a source to sharded TFRecords. After a kill, the same command resumes."""


@functools.cache
def _build_command(kind: str) -> click.Command:
    flags = catalog.read_flags(kind)

    def make_source(**given: Any) -> Any:
        for keyword, flag in flags.items():
            if flag.off and given.pop(f"no_{keyword}"):
                if given.get(keyword):
                    raise UsageError(f"Pass either --{keyword} or --no-{keyword}.")
                given[keyword] = False
        return catalog.load_source(kind).from_command_line(**given)

    parameters = [each for keyword, flag in flags.items() for each in _build_parameters(keyword, flag)]
    return click.command(kind, ConvertCommand, help=catalog.read_summary(kind), params=parameters)(
        converting(make_source)
    )


def _build_parameters(keyword: str, flag: Flag) -> Iterator[click.Parameter]:
    name = flag.name or keyword.replace("_", "-")
    if flag.form == "positional":
        yield click.Argument([keyword], nargs=-1 if flag.many else 1, required=True, metavar=flag.metavar)
    elif flag.form == "switch":
        yield click.Option([f"--{name}", keyword], is_flag=True, help=flag.help)
    elif flag.form == "either":
        yield click.Option([f"--{name}/--no-{name}", keyword], default=None, help=flag.help)
    else:
        kind = int if flag.form == "number" else str
        yield click.Option([f"--{name}", keyword], type=kind, multiple=flag.many, metavar=flag.metavar, help=flag.help)
    if flag.off:
        yield click.Option([f"--no-{name}", f"no_{keyword}"], is_flag=True, help=flag.off)
