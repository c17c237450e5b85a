"""What the values of a source are like, for what its headers do not tell: their types, sizes and image headers.

Observations of blocks merge in any grouping, so the features that follow from them do not depend on the workers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import Block, binary_parts
from shardwright.blocks.inference import Observation, merge_observations
from shardwright.blocks.stored_images import Recipe
from shardwright.codec.core import crc32c
from shardwright.converters.options import ImageOptions
from shardwright.converters.source import Context, Part, PartTask, Rows
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature


@dataclass
class Observations:
    """What some blocks hold, by feature.

    Attributes:
        sizes: The bytes that each feature's values take.
        binary: The features whose bytes are not all UTF-8.
        headers: Tables of headers (see `images.features`), for the features that were observed as images.
        image_crc: A checksum of those images' files.
    """

    records: int = 0
    features: dict[str, Observation] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    binary: set[str] = field(default_factory=set)
    headers: dict[str, list[Array]] = field(default_factory=dict)
    image_crc: int = 0

    @classmethod
    def of(cls, block: Block, images: Sequence[str] = ()) -> "Observations":
        observed = cls(len(block))
        for name, column in block.columns.items():
            observed.features[name] = Observation.of(column)
            observed.sizes[name] = int(column.values.nbytes)
            if column.dtype == "bytes" and not _are_text(column.values):
                observed.binary.add(name)
            if name in images:
                from shardwright.converters.image_features import headers_of  # Most sources have no images.

                observed.headers[name] = [headers_of(column)]
            if name in images and column.dtype == "bytes":
                observed.image_crc += _crc(column.values)
        return observed

    @classmethod
    def merged(cls, parts: Iterable["Observations"]) -> "Observations":
        whole = cls()
        for part in parts:
            whole.records += part.records
            whole.image_crc += part.image_crc
            whole.features = merge_observations([whole.features, part.features])
            whole.binary |= part.binary
            for name, size in part.sizes.items():
                whole.sizes[name] = whole.sizes.get(name, 0) + size
            for name, tables in part.headers.items():
                whole.headers.setdefault(name, []).extend(tables)
        return whole

    def infer(self, options: ImageOptions, context: Context) -> tuple[dict[str, Feature], dict[str, Recipe]]:
        """The features, and the recipes of those that are images. It corrects `sizes` for them."""
        features, recipes = {}, {}
        for name, observation in self.features.items():
            if name in self.headers:
                from shardwright.converters.image_features import choose_image_feature

                headers = np.concatenate(self.headers[name])
                feature, recipes[name], self.sizes[name] = choose_image_feature(name, headers, options, context)
                features[name] = replace(feature, optional=observation.present < self.records)
            else:
                features[name] = observation.feature(self.records)
        return features, recipes


def _crc(strings: pa.Array) -> int:
    data, offsets = binary_parts(strings)
    return crc32c(data[offsets[0] : offsets[-1]].data)


def _are_text(strings: pa.Array) -> bool:
    try:
        strings.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


@dataclass(frozen=True)
class _Scanned:
    observed: Observations
    problems: list[str]


def _scan_part(task: PartTask, only: Sequence[str] | None, images: Sequence[str]) -> _Scanned:
    observed, problems = [], []
    for block in task.part.blocks(only):
        observed.append(Observations.of(block, images))
        problems += [f"{task.part.origin(reject.position)}: {reject.reason}" for reject in block.rejects]
    return _Scanned(Observations.merged(observed), problems)


def scan(
    context: Context,
    part: Callable[[Rows], Part],
    rows: Sequence[Rows],
    *,
    only: Sequence[str] | None = None,
    images: Sequence[str] = (),
) -> Observations:
    """Observe the features `only`, or all, with a task for each of `rows`. Too many bad records are an error."""
    tasks = [PartTask(span, part(span)) for span in rows]
    results = context.map("Scanning", partial(_scan_part, only=only, images=images), tasks)
    problems = [problem for result in results for problem in result.problems]
    context.admit(problems, sum(span.count for span in rows))
    return Observations.merged(result.observed for result in results)
