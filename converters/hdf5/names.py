"""What the names of datasets and dimensions hint at."""

import re

from shardwright.converters.own_splits import SplitName, split_in
from shardwright.format.feature import Feature
from shardwright.format.resemblance import looks_like_label

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_GLUED_SPLIT = re.compile(r"(?<![A-Za-z])([XYxy])(?=train|test|val)")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OTHER_LABELS = _words("gnd gt lbl truth category species diagnosis")
_LISTS = _words("classes names name list map")
_COORDINATES = _words("freq freqs frequency frequencies wavelength wavelengths wavenumber bins edges axis grid columns")
_SUMMARIES = _words("mean avg average std var min max scale offset weight weights bias dark flat background template")
_DESCRIPTIONS = _LISTS | _COORDINATES | _SUMMARIES | _words("time times t wave energy")
_PICTURES = _words("image img picture photo frame mask depth seg segmentation dem rgb raster slice kspace")
_VOLUMES = _words("volume vol ct mri flair voxels")
_VOXEL_MARKS = _words("affine spacing voxel pixdim um")
_GRID_DIMENSIONS = _words(
    "x y z nx ny nz ni nj lat lon latitude longitude rlat rlon south north west east "
    "height width band channel lev level plev depth altitude"
)
# A split's name beside one of these describes samples, or a run of training, and holds no samples of its own.
_ABOUT_SPLITS = _words("mask idx index indices ind ids loss acc accuracy error err score")


def words_of(path: str) -> set[str]:
    name = _GLUED_SPLIT.sub(r"\1_", path.rpartition("/")[2])
    return {word.lower() for word in _WORD.findall(name)}


def is_label(path: str) -> bool:
    words = words_of(path)
    if words & _LISTS:
        return False
    return bool(words & _OTHER_LABELS) or any(looks_like_label(word, Feature("int64")) for word in words)


def is_description(path: str) -> bool:
    """Whether this is the name of a mean, an axis or the like, which lies beside samples and is none."""
    return bool(words_of(path) & _DESCRIPTIONS)


def is_coordinate(path: str) -> bool:
    return bool(words_of(path) & _COORDINATES)


def is_picture(path: str) -> bool:
    return bool(words_of(path) & _PICTURES)


def is_volume(path: str) -> bool:
    return bool(words_of(path) & _VOLUMES)


def is_voxel_mark(path: str) -> bool:
    """Whether this names the size of a volume's voxels, or its place in space."""
    return bool(words_of(path) & _VOXEL_MARKS)


def is_grid_dimension(dimension: str) -> bool:
    return bool(words_of(dimension) & _GRID_DIMENSIONS)


def is_about_splits(path: str) -> bool:
    return bool(words_of(path) & _ABOUT_SPLITS)


def split_of(path: str) -> SplitName | None:
    """The paths "train/x", "X_train" and "Xtrain" name a split. The rest of "train" alone is "data"."""
    found = split_in(_GLUED_SPLIT.sub(r"\1_", path))
    if found is None:
        return None
    steps = [step.strip("_-. ") for step in found.rest.split("/")]
    return SplitName(found.split, "/".join(filter(None, steps)) or "data")
