"""What the user asked for, and what the names of arrays and files hint at."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage
from shardwright.converters.options import (
    ImageOptions,
    Options,
    Parsed,
    Places,
    flag,
    switch,
)
from shardwright.converters.source import Context, named_choices
from shardwright.converters.splits import SplitName, split_in
from shardwright.questions import Answer, OtherSource

FOLDER = "folder"  # The label that the name of a file's folder gives, on request.


@dataclass(kw_only=True, eq=False, repr=False)
class ArrayOptions(Options):
    """Which arrays to take, and what a record is."""

    features: Parsed = flag(
        "A dataset to take; by default all that share the sample axis.",
        "[NAME=]PATH",
        many=True,
        name="feature",
        parse=named_choices,
    )
    axis: int | None = flag("The sample axis (0; for MATLAB, its last).", "N", number=True)
    per_group: str | None = flag("Each group that matches is one record; with an axis, its rows are.", "GLOB")
    per_file: bool | None = switch("Whether each file is one record, with its name as `key`.", either=True)
    label: Sequence[str] = flag("A dataset or attribute of class names or numbers.", "NAME", many=True)
    unwritten: str | None = flag("What to do with records that were never written.", choices=("keep", "skip"))
    raw: bool = switch("Keep stored values: no unpacking, no image detection, sparse rows.")


@dataclass(kw_only=True, eq=False, repr=False)
class Choices(ArrayOptions):
    """All that the user asks of `HDF5`, or of a `Table` of NumPy files.

    Attributes:
        pictures: The features that the user calls images.
        constants: Further features of each file, by its URL.
        is_table: Whether the user called `Table`, which lacks some of these keywords.
    """

    places: Places
    images: ImageOptions
    pictures: Sequence[str] = ()
    constants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    is_table: bool = False

    def answer(self, meaning: str, **options: Any) -> Answer:
        """An answer that the user's source takes, or else one that leads to `HDF5`."""
        if self.is_table and options.get("axis") == 0 and "per_group" not in options:
            del options["axis"]
            options["per_file"] = False
        if self.is_table and options.keys() & {"axis", "per_group"}:
            return Answer(meaning, options, source=replace(self, is_table=False).source_of(self.places))
        return Answer(meaning, options)

    def source_of(self, places: Places) -> OtherSource:
        """The user's kind of source, for other files."""
        shown: Any
        if isinstance(places, Mapping):
            shown = {name: list(map(storage.shown, urls)) for name, urls in places.items()}
            arguments = [f"{name}={path}" for name, paths in shown.items() for path in paths]
        else:
            shown = arguments = list(map(storage.shown, places))
        kind, call = ("table", "Table") if self.is_table else ("hdf5", "HDF5")
        return OtherSource((kind, *arguments), f"sw.{call}({shown!r})")


def wanted_dtypes(context: Context) -> dict[str, str]:
    return {**{name: feature.dtype for name, feature in context.declared.items()}, **context.casts}


def closed_names(context: Context) -> frozenset[str] | None:
    """The only features that the records may have, if a schema or the dataset that is added to lists them all."""
    return frozenset(context.declared) if context.declared and not context.is_partial else None


def is_among(name: str, features: Any) -> bool:
    """Whether a variable gives one of some features, as `table` gives `table/x`."""
    return any(not name or f"{feature}/".startswith(f"{name}/") for feature in features)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_GLUED_SPLIT = re.compile(r"(?<![A-Za-z])([XYxy](?=train|test|val)|(?:train|test|valid|val)(?=[xy]|label|image|img))")
_LISTS = _words("classes names name list map")
_LABELS = _words("label labels class target targets y gnd gt lbl truth category species diagnosis")
COORDINATES = _words(
    "freq freqs frequency frequencies wavelength wavelengths wavenumber bins edges axis grid columns coordinate"
)
# These lie beside samples, and are none.
_SUMMARIES = _words("mean avg average std var min max scale offset offsets weight weights bias dark flat template")
DESCRIPTIONS = _LISTS | COORDINATES | _SUMMARIES | _words("time times t wave energy")
PICTURES = _words("image img picture photo frame mask depth seg segmentation dem rgb raster slice kspace")
VOLUMES = _words("volume vol ct mri flair voxels")
STACKS = frozenset(f"{word}s" for word in PICTURES) | _words("samples patches tiles faces digits")
GRIDS = _words(
    "x y z nx ny nz ni nj lat lon latitude longitude rlat rlon south north west east "
    "height width band channel lev level plev depth altitude"
)
# What one array is to another of the same sample.
_PARTS = _words("x u v z data feature features input inputs output outputs source src noisy clean lr hr left right")
_STEPS = _words("obs observation observations state states action actions next reward rewards pos position velocity")
ROLES = _LABELS | PICTURES | STACKS | _PARTS | _STEPS | _words("real imag points")
# A split's name beside one of these lists its samples, or describes a run of training.
ABOUT_SPLITS = _words("mask idx index indices ind inds id ids loss acc accuracy error err score")
# What a file or a group is called that holds one sample, a stretch of a table, or the steps of one episode.
SAMPLES = VOLUMES | _words("sample image img mask patch tile scan case slice frame clip utt")
STRETCHES = _words("part parts shard shards chunk chunks batch batches block bucket fold split of")
EPISODES = _words("episode ep demo traj trajectory rollout trial subject patient session")


def words_of(path: str) -> set[str]:
    name = _GLUED_SPLIT.sub(r"\1_", path.rpartition("/")[2])
    return {word.lower() for word in _WORD.findall(name)}


def has_word(path: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint(words_of(path))


def is_label(path: str) -> bool:
    return has_word(path, _LABELS) and not has_word(path, DESCRIPTIONS)


def split_of(path: str) -> SplitName | None:
    """The paths "train/x", "X_train" and "Xtrain" name a split. The rest of "train" alone is "data"."""
    steps = _GLUED_SPLIT.sub(r"\1_", path).split("/")
    for level, step in enumerate(steps):
        if found := split_in(step):
            rest = [*steps[:level], found.rest.strip("_-. "), *steps[level + 1 :]]
            return SplitName(found.split, "/".join(filter(None, rest)) or "data")
    return None


def folder_of(name: str) -> str:
    """The name of the innermost folder of a file that is no split's."""
    return next((folder for folder in reversed(name.split("/")[:-1]) if not split_in(folder)), "")
