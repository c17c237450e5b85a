"""A pass over a source's values, for what its headers do not tell."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from crc32c import crc32c

from shardwright.blocks.casting import as_text
from shardwright.blocks.columns import Block, binary_parts
from shardwright.blocks.inference import Seen, merge_seen
from shardwright.converters.imaging import ImageOptions, census_of, image_feature
from shardwright.converters.source import Context, Part, Rows
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.prepare import Recipe


def observe(block: Block, images: Sequence[str] = ()) -> dict[str, Any]:
    """Plain data about one block, for `Findings.add`."""
    columns = block.columns
    return {
        "records": len(block),
        "seen": {name: astuple(Seen.of(column)) for name, column in columns.items()},
        "bytes": {name: int(column.values.nbytes) for name, column in columns.items()},
        "binary": [n for n, c in columns.items() if c.dtype == "bytes" and not _is_text(c.values)],
        "images": {name: census_of(columns[name]) for name in images if name in columns},
        "image_crc": sum(
            _crc(columns[name].values) for name in images if name in columns and columns[name].dtype == "bytes"
        ),
    }


def _crc(strings: Any) -> int:
    data, offsets = binary_parts(strings)
    return crc32c(data[offsets[0] : offsets[-1]].data)


def _is_text(strings: Any) -> bool:
    return not (as_text(strings[:8])[1].any() or as_text(strings)[1].any())


@dataclass
class Findings:
    """What was observed in many blocks. `binary` names the features whose bytes are not all UTF-8."""

    records: int = 0
    image_crc: int = 0
    seen: dict[str, Seen] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    binary: set[str] = field(default_factory=set)
    censuses: dict[str, list[Array]] = field(default_factory=dict)

    @classmethod
    def of(cls, observations: Iterable[dict[str, Any]]) -> "Findings":
        findings = cls()
        for found in observations:
            findings.records += found["records"]
            findings.image_crc += found["image_crc"]
            findings.seen = merge_seen([findings.seen, {name: Seen(*seen) for name, seen in found["seen"].items()}])
            findings.binary.update(found["binary"])
            for name, size in found["bytes"].items():
                findings.sizes[name] = findings.sizes.get(name, 0) + size
            for name, census in found["images"].items():
                findings.censuses.setdefault(name, []).append(census)
        return findings

    def features(self, options: ImageOptions, context: Context) -> tuple[dict[str, Feature], dict[str, Recipe]]:
        """The inferred features, and the recipes of those that are images. It corrects `sizes` for them."""
        features, recipes = {}, {}
        for name, seen in self.seen.items():
            if name in self.censuses:
                census = np.concatenate(self.censuses[name])
                feature, recipes[name], self.sizes[name] = image_feature(name, census, options, context)
                features[name] = replace(feature, optional=seen.present < self.records)
            else:
                features[name] = seen.feature(self.records)
        return features, recipes


def _observe_part(
    part: Part, only: Sequence[str] | None, images: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    observations, problems = [], []
    for block in part.blocks(only):
        observations.append(observe(block, images))
        problems += [f"{part.origin(reject.position)}: {reject.reason}" for reject in block.rejects]
    return observations, problems


def scan(
    context: Context,
    part: Callable[[Rows], Part],
    rows: Sequence[Rows],
    *,
    only: Sequence[str] | None = None,
    images: Sequence[str] = (),
) -> Findings:
    results = context.map("Scanning", partial(_observe_part, only=only, images=images), list(map(part, rows)))
    context.admit([problem for _, problems in results for problem in problems], sum(span.count for span in rows))
    return Findings.of(found for observations, _ in results for found in observations)
