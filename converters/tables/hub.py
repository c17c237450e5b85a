"""What Hugging Face's `datasets` records about the columns of an Arrow schema: class names, and which are images."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import limits
from shardwright.blocks.checks import element_fault
from shardwright.blocks.columns import Block
from shardwright.blocks.conform import blame
from shardwright.converters.tables.cells import without_cells
from shardwright.format import dtypes

_UNLABELLED = -1


@dataclass(frozen=True)
class HubColumns:
    classes: dict[str, list[str]] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, schema: pa.Schema) -> "HubColumns":
        try:
            described = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        except (KeyError, TypeError, ValueError, RecursionError):
            return cls()
        found = cls()
        for name, leaf, is_listed in _leaves(described, "", False, 0):
            if leaf["_type"] == "ClassLabel" and isinstance(leaf.get("names"), list) and leaf["names"]:
                found.classes[name] = _distinct(leaf["names"])
            elif leaf["_type"] == "Image" and not is_listed:
                found.images.append(name)
        return found


def _leaves(node: Any, name: str, is_listed: bool, depth: int) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Each column's name, its description, and whether it lies in a list."""
    if depth > limits.NESTING:
        return
    if isinstance(node, list) and node:
        yield from _leaves(node[0], name, True, depth + 1)
    elif isinstance(node, dict) and not isinstance(node.get("_type"), str):
        for key, member in node.items():
            yield from _leaves(member, f"{name}/{key}" if name else key, is_listed, depth + 1)
    elif isinstance(node, dict) and "feature" in node:
        yield from _leaves(node["feature"], name, True, depth + 1)
    elif isinstance(node, dict):
        yield name, node, is_listed


def _distinct(names: Sequence[Any]) -> list[str]:
    """ImageNet has two classes named "crane". The second gets its id beside the name."""
    found: dict[str, None] = {}
    for index, given in enumerate(names):
        name = str(given).strip()
        while name in found or not name:
            name = f"{name} ({index})".lstrip()
        found[name] = None
    return list(found)


def with_class_names(block: Block, classes: Mapping[str, Sequence[str]]) -> Block:
    """The block with names in place of ids. An example with no label has the id -1, which becomes a gap."""
    columns = dict(block.columns)
    reasons: dict[int, str] = {}
    for name, names in classes.items():
        column = columns.get(name)
        if column is None or column.dtype not in dtypes.INTEGERS:
            continue
        if not column.shapes.shape[1]:
            column = without_cells(column, column.values == _UNLABELLED)
        is_known = (column.values >= 0) & (column.values < len(names))
        blame(reasons, name, element_fault("label", column, ~is_known, f"a class id below {len(names)}"))
        texts = pa.array(names, pa.large_string()).take(np.where(is_known, column.values, 0))
        columns[name] = replace(column, values=texts)
    return replace(block, columns=columns).without(reasons)
