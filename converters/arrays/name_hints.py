"""What the names of arrays, groups and files hint at: a label, a split, a description of other data, a sample.

A name is only ever one piece of evidence. `layout` and `bundles` weigh it against shapes.
"""

import re

from shardwright.converters.splits import SplitName, split_in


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
