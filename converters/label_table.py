"""Match a table of file names and classes to the images of a folder."""

import os
from collections.abc import Sequence

from shardwright.converters.image_files import as_key, stem
from shardwright.converters.tables.text_table import TextTable
from shardwright.errors import DataError, UsageError, listing, unknown

_LABEL_COLUMNS = ("label", "class", "category", "target")


def table_labels(
    table: TextTable, wanted: str | None, keys: Sequence[str], problems: dict[int, str], notes: list[str]
) -> tuple[list[str | None], list[tuple[str, str]]]:
    """Each image's label, and the origin and problem of each row that names no image."""
    # A row may name its file by path or by name alone, with or without the extension.
    index: dict[str, int | None] = {}
    for place, key in enumerate(keys):
        for form in {stem(key), os.path.basename(key), stem(os.path.basename(key))}:
            index[form] = None if form in index else place
    index.update({key: number for number, key in enumerate(keys)})

    def find(text: str | None) -> int | None:
        path = as_key(text or "").replace("\\", "/")
        while path not in index and "/" in path:
            path = path.partition("/")[2]
        return index.get(path)

    hits = {name: len(set(map(find, cells)) - {None}) for name, cells in table.columns.items() if name != wanted}
    if not any(hits.values()):
        raise DataError(f"No column of the labels ({listing(list(table.columns))}) names an image such as {keys[0]}.")
    file_column = max(hits, key=hits.__getitem__)
    others = [name for name in table.columns if name != file_column]
    likely = [wanted] if wanted else [name for name in others if name.lower() in _LABEL_COLUMNS] or others
    if len(likely) != 1:
        raise UsageError(
            f"Which column holds the classes: {listing(others) or 'none is left'}? Name it with --label-column."
        )
    if likely[0] not in others:
        raise unknown("column", wanted, others)
    if len(others) > 1:
        notes.append(
            f"Left out the label table's columns {listing([n for n in others if n != likely[0]])}; "
            "`convert table --image` keeps all."
        )
    found: dict[int, str | None] = {}
    unmatched: list[tuple[str, str]] = []
    for row, (name, label) in enumerate(zip(table.columns[file_column], table.columns[likely[0]], strict=True)):
        number = find(name)
        if number is None:
            unmatched.append((table.origin(row), f"{name!r} names no image, or several"))
        elif found.setdefault(number, label) != label:
            problems[number] = f"the table gives it two labels, {found[number]!r} and {label!r}"
    problems |= {number: "the table of labels has no row for it" for number in range(len(keys)) if number not in found}
    return [found.get(number) for number in range(len(keys))], unmatched
