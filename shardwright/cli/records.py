"""`shardwright records-at`: `reader.records_at` for a Reader whose order is given by flags."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, as_json_value, format_table, json_option, say, say_json
from shardwright.errors import UsageError, counted


@contextmanager
def _expecting(form: str, text: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise UsageError(f"Expected {form}, not {text!r}.") from None


def _parse_numbers(text: str) -> int | list[int]:
    return [int(number) for number in text.split(",") if number] if "," in text else int(text)


def _parse_weight(text: str) -> float | dict[int, float]:
    with _expecting("a weight such as 0.7, or weights from a step on such as 0:0.8,5000:0.2", text):
        if ":" not in text:
            return float(text)
        return {int(step): float(weight) for step, weight in (stage.split(":") for stage in text.split(","))}


def _parse_mix(datasets: Sequence[str], weights: Sequence[str]) -> Any:
    if len(datasets) == 1 and not weights:
        return datasets[0]
    if len(weights) != len(datasets):
        raise UsageError(f"A mix of {counted(len(datasets), 'dataset')} needs a --weight for each, in their order.")
    return dict(zip(datasets, map(_parse_weight, weights), strict=True))


def _parse_named(texts: Sequence[str], form: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    found = {}
    for text in texts:
        with _expecting(form, text):
            name, value = text.rsplit("=", 1)
            found[name] = parse(value)
    return found


def _parse_versions(texts: Sequence[str]) -> int | dict[str, int] | None:
    if len(texts) == 1 and texts[0].isdecimal():
        return int(texts[0])
    return _parse_named(texts, "--version N or, in a mix, --version DATASET=N", int) or None


def _parse_offsets(text: str) -> list[int] | tuple[str, list[int]]:
    feature, _, offsets = text.rpartition(":")
    first, is_range, last = offsets.partition("..")
    numbers = list(range(int(first), int(last) + 1) if is_range else map(int, offsets.split(",")))
    return (feature, numbers) if feature else numbers


def _parse_every(text: str) -> Any:
    feature, _, given = text.rpartition("=")
    step: str | float = given
    with suppress(ValueError):  # Else it is a time, which the Reader parses.
        step = int(given) if given.isdecimal() else float(given)
    return {feature: step} if feature else step


def _read_indices(path: str) -> list[int]:
    from shardwright import storage

    with storage.explain_errors():
        words = storage.read(storage.locate(path)).split()
    with _expecting("a text file of record numbers", path):
        return [int(word) for word in words]


def _require_versions(path: Any, split: str | None, version: int | dict[str, int] | None) -> None:
    """The run may be older than the newest version, so this asks as a resume does."""
    from shardwright.readers.order.selection import select
    from shardwright.readers.order.versions import Pins

    pins = Pins.of(path, version)
    manifests = {root: pins.load(root) for root in pins.names}
    pins.require_for_step((root, manifest, select(root, manifest, split)) for root, manifest in manifests.items())


@click.command("records-at", cls=Command)
@click.argument("datasets", nargs=-1, required=True, metavar="DATASET...")
@click.option("--step", type=int, required=True, metavar="N", help="The step, counted from 0.")
@click.option("--batch-size", required=True, metavar="N[,N...]", help="The global batch, or that of each bucket.")
@click.option("--split", metavar="NAME", help="A split, or slices such as train[:80%].")
@click.option("--version", "versions", multiple=True, metavar="[DATASET=]N", help="The version that the run has read.")
@click.option("--weight", "weights", multiple=True, metavar="W|STEP:W,...", help="In a mix, one for each dataset.")
@click.option("--training/--evaluation", default=True, help="The order of training (the default), or of evaluation.")
@click.option("--seed", type=int, metavar="N", help="The Reader's seed.")
@click.option("--shuffle-memory", metavar="SIZE", help="The bytes that it shuffles at once.")
@click.option("--lanes", type=int, metavar="N", help="Its lanes.")
@click.option("--balance", metavar="NAME", help="The feature that it balances.")
@click.option("--indices", metavar="FILE", help="A text file with the numbers of the records that it reads.")
@click.option("--buckets", multiple=True, metavar="NAME=N[,N...]", help="How many buckets it has, or their sizes.")
@click.option("--window", multiple=True, metavar="NAME=[FEATURE:]OFFSETS", help="As in image=-1,0 or y=action:0..15.")
@click.option("--by", multiple=True, metavar="NAME", help="The feature whose values no window spans.")
@click.option("--every", metavar="[NAME=]STEP", help="The step in time within a window, such as 1h or 0.5.")
@click.option("--edges", type=click.Choice(["drop", "pad"]), help="What becomes of windows at an edge.")
@click.option("--feature", "features", multiple=True, metavar="NAME", help="One that it reads; by default all.")
@click.option("--targets", metavar="NAME", help="Its only target. Evaluation leaves out the records without one.")
@json_option
def records_at(
    datasets: tuple[str, ...],
    step: int,
    batch_size: str,
    versions: tuple[str, ...],
    weights: tuple[str, ...],
    indices: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show which records a Reader's batch has at a step.

    Each option is an argument of the Reader that may change its order, so pass all those that it had.
    """
    with _expecting("--batch-size 32 or, with buckets, --batch-size 64,16,4", batch_size):
        options["batch_size"] = _parse_numbers(batch_size)
    options["version"] = _parse_versions(versions)
    options["buckets"] = _parse_named(options["buckets"], "--buckets NAME=8 or NAME=128,512", _parse_numbers)
    options["window"] = _parse_named(options["window"], "--window NAME=-1,0 or NAME=FEATURE:0..15", _parse_offsets)
    options["every"] = options["every"] and _parse_every(options["every"])
    options["by"] = options["by"][0] if len(options["by"]) == 1 else options["by"]
    options["indices"] = None if indices is None else _read_indices(indices)
    given = {name: value for name, value in options.items() if value not in (None, (), {})}
    path = _parse_mix(datasets, weights)
    reader = sw.Reader(path, **given)
    _require_versions(path, options["split"], options["version"])
    origins = reader.records_at(step)
    if as_json:
        say_json([origin._asdict() | {"key": as_json_value(origin.key)} for origin in origins])
        return
    rows = [
        (str(row), dataset, split, str(index), "" if key is None else str(key))
        for row, (dataset, split, index, key) in enumerate(origins)
    ]
    say(format_table(("row", "dataset", "split", "index", "key"), rows))
