"""`shardwright inspect` and `log`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, as_json_value, format_table, json_option, say, say_json, version_option
from shardwright.errors import tell

if TYPE_CHECKING:
    from shardwright.describe.details import Details
    from shardwright.format.manifest import Manifest


@click.command(cls=Command)
@click.argument("paths", nargs=-1, required=True, metavar="DATASET|SHARD...")
@version_option
@click.option("--split", metavar="NAME", help="Show one split's statistics and records.")
@click.option("--head", type=click.IntRange(0), default=0, metavar="N", help="Also show the first N records.")
@json_option
@click.option("--print-schema", is_flag=True, help="Print the schema as JSON, to edit for --schema.")
@click.option("--pbtxt", is_flag=True, help="With --print-schema, print a schema.pbtxt for TFX's tools.")
@click.option("--snippet", is_flag=True, help="Print a parser in plain TensorFlow.")
@click.option("--html", metavar="FILE", help="Validate, and write a page with charts, samples and problems.")
def inspect(
    paths: tuple[str, ...],
    version: int | None,
    split: str | None,
    head: int,
    as_json: bool,
    print_schema: bool,
    pbtxt: bool,
    snippet: bool,
    html: str | None,
) -> None:
    """Show the splits, the schema and statistics."""
    from shardwright import storage
    from shardwright.describe.details import measure_details

    outputs = [asked for asked in (as_json or head, print_schema, snippet, html) if asked]
    if len(outputs) > 1:
        raise sw.UsageError("--print-schema, --snippet and --html each go alone, without --json or --head.")
    if pbtxt and not print_schema:
        raise sw.UsageError("--pbtxt goes with --print-schema.")
    with storage.explain_errors(), _open_dataset(paths, version) as (root, manifest):
        if split:
            split = manifest.split_named(split)
        if pbtxt:
            _print_pbtxt(manifest)
        elif print_schema:
            click.echo(manifest.schema.dumps(), nl=False)
        elif snippet:
            from shardwright.describe.snippet import snippet as write_snippet

            click.echo(write_snippet(root, manifest, split), nl=False)
        elif html:
            page = _render_page(paths, root, manifest, split)
            storage.write(storage.locate(html), page.encode(errors="replace"))
            say(f"Wrote {html}")
        else:
            records = list(islice(sw.Dataset(root, manifest, split or next(iter(manifest.splits))), head))
            details = measure_details(root, manifest, split)
            if as_json:
                say_json(_build_document(manifest, details, records))
            else:
                say(_render_text(manifest, split, details, records))


@click.command(cls=Command)
@click.argument("dataset")
@json_option
def log(dataset: str, as_json: bool) -> None:
    """List the versions of a dataset, oldest first."""
    from shardwright import storage
    from shardwright.format.versions import Address, list_versions

    with storage.explain_errors():
        versions = list_versions(Address.parse(storage.locate(dataset)).load())
    if as_json:
        say_json([asdict(version) for version in versions])
        return
    rows = []
    for version in versions:
        records = ", ".join(f"{split} {count:,}" for split, count in version.splits.items())
        rows.append((str(version.number), version.change, records or f"(ended by version {version.ended_by})"))
    say(format_table(("version", "change", "records"), rows))


def _print_pbtxt(manifest: "Manifest") -> None:
    from shardwright.schema.pbtxt import dumps

    text, unsaid = dumps(manifest.schema)
    tell(f"A schema.pbtxt cannot say {line}." for line in unsaid)
    click.echo(text, nl=False)


@contextmanager
def _open_dataset(paths: tuple[str, ...], version: int | None) -> Iterator[tuple[str, "Manifest"]]:
    """A dataset's folder and manifest. Bare shards get both for as long as the block lasts."""
    from shardwright.format.discovery import dataset_root
    from shardwright.format.versions import load_version

    if root := dataset_root(paths):
        yield root, load_version(root, version)
        return
    if version is not None:
        raise sw.UsageError("Bare shards have no versions. Leave out --version, or name a dataset.")
    from shardwright.validation.adopt import adopt_briefly

    with adopt_briefly(paths) as opened:
        yield opened


def _render_page(paths: tuple[str, ...], root: str, manifest: "Manifest", split: str | None) -> str:
    from shardwright import storage
    from shardwright.describe.details import measure_details
    from shardwright.describe.page import ShownProblem, render
    from shardwright.format.discovery import dataset_root

    # Bare shards are named one by one, as their folder's side files have had their note.
    checked: str | list[str] = [shard.path for shard in manifest.shards]
    version = None
    if dataset_root(paths):
        checked, version = root, manifest.version
    splits = [sw.Dataset(root, manifest, name) for name in manifest.splits if split in (None, name)]
    problems = [
        ShownProblem(problem.severity, problem.headline, [str(example) for example in problem.examples])
        for problem in sw.validate(checked, version=version, quiet=True).problems
    ]
    return render(storage.locate(paths[0]), manifest, split, splits, problems, measure_details(root, manifest, split))


def _render_text(manifest: "Manifest", split: str | None, details: "Details", records: list[dict[str, Any]]) -> str:
    from shardwright.describe import summary

    parts = [
        format_table(summary.SPLIT_HEADINGS, summary.split_rows(manifest)),
        format_table(summary.FEATURE_HEADINGS, summary.feature_rows(manifest, split, details.lines())),
    ]
    for write in manifest.writes:
        if write.rejects:
            share = f"{write.rejected:,} of {write.records:,} records"
            parts.append(f"Write {write.id} set {share} aside; see {write.rejects}")
    for index, record in enumerate(records):
        rows = [(f"  {name}", summary.shown_value(value, manifest.schema[name])) for name, value in record.items()]
        parts.append(format_table((f"record {index}", ""), rows))
    return "\n\n".join(parts)


def _build_document(manifest: "Manifest", details: "Details", records: list[dict[str, Any]]) -> dict[str, Any]:
    document = {"version": manifest.version, "splits": manifest.splits, **json.loads(manifest.dumps())}
    if details.features:
        document["details"] = asdict(details)
    if records:
        document["head"] = [{name: as_json_value(value) for name, value in record.items()} for record in records]
    return document
