"""The files of a source: which they are, how each is opened, and which stand side by side.

netCDF-3, the MAT-files before v7.3 and packed NumPy files cannot be read by position. Each is copied into a *twin* in
scratch, which is read in its place.

A twin takes as much space as the uncompressed data. A gzipped .npy gets one, and so does an .npz of over 16 MiB.

Files that stand side by side are matched by the part of their names that varies. They need no NAME= where their own
names show it, as with x_train.npy and y_train.npy, images/1.npy and masks/1.npy, or u_2020.nc and v_2020.nc.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright import storage, tasks
from shardwright.converters import formats
from shardwright.converters.arrays import hdf5, netcdf
from shardwright.converters.arrays.name_hints import DESCRIPTIONS, ROLES, folder_of, has_word, split_of, words_of
from shardwright.converters.arrays.request import FOLDER, ArrayRequest
from shardwright.converters.arrays.tree import ArrayFile, DamagedFile, Tree, WalkFindings
from shardwright.converters.listing import Listing, list_files
from shardwright.converters.options import Places
from shardwright.converters.source import Context, LeftOut, digest, file_stamps
from shardwright.errors import DataError, UsageError, listing
from shardwright.errors import context as naming
from shardwright.questions import Answer
from shardwright.storage.paths import natural_key

_NUMPY = (formats.NPY, formats.NPZ)
_SUFFIX = re.compile(r"\.(h5|hdf5?|he5|h5ad|loom|nc4?|cdf|mat|np[yz](\.gz)?|zarr)$", re.IGNORECASE)
_MOST_ROLES = 10


@dataclass(frozen=True)
class Bundle:
    """One file, or several that hold features of the same samples. `name` is the first's path from the root."""

    name: str
    files: tuple[ArrayFile, ...]

    @property
    def shown(self) -> str:
        return " and ".join(file.shown for file in self.files)

    @property
    def key(self) -> str:
        return self.name.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Inventory:
    root: str
    bundles: Sequence[Bundle]
    left_out: Sequence[LeftOut] = field(default_factory=list)

    @property
    def urls(self) -> list[str]:
        return [file.url for bundle in self.bundles for file in bundle.files]


def stem_of(name: str) -> str:
    return _SUFFIX.sub("", name.rpartition("/")[2])


def take_inventory(places: Places) -> Inventory:
    if not isinstance(places, Mapping):
        found, left_out = _list(places)
        return Inventory(found.root, [Bundle(name, (ArrayFile(found.url(name)),)) for name in found.names], left_out)
    listings = {role: _list(own)[0] for role, own in places.items()}
    keys = {role: list(found.names) for role, found in listings.items()}
    if len(set(map(frozenset, keys.values()))) > 1:
        keys = {role: _without_shared_ends(names) for role, names in keys.items()}
    # Files are matched by their names, never by their order.
    by_key = {role: dict(zip(keys[role], found.urls, strict=True)) for role, found in listings.items()}
    for role, own in by_key.items():
        if lone := [storage.shown(url) for other in by_key.values() for key, url in other.items() if key not in own]:
            raise DataError(f"{listing(lone, 3)} has no partner among the files of {role!r}.")
    first = next(iter(places))
    bundles = [
        Bundle(name, tuple(ArrayFile(own[key], role) for role, own in by_key.items()))
        for name, key in zip(listings[first].names, keys[first], strict=True)
    ]
    return Inventory(listings[first].root, bundles)


def _without_shared_ends(names: list[str]) -> list[str]:
    """What tells the names apart, in whole numbers: 12 for img_12_a.npy."""
    start = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071 (these are no folders)
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names]).rstrip("0123456789")  # noqa: RUF071
    return [name[len(start) : len(name) - len(end)] for name in names]


def _list(places: Sequence[str]) -> tuple[Listing, list[LeftOut]]:
    """A Zarr store counts as one file. In a folder, files of other formats are left out."""
    if stores := [store for place in places for store in _find_stores(place)]:
        if others := [place for place in places if not _find_stores(place)]:
            raise UsageError(f"{storage.shown(others[0])} is no Zarr store, and the others are. Convert it apart.")
        root = os.path.commonprefix(stores).rpartition("/")[0]  # noqa: RUF071 (commonpath would fold "//")
        return Listing(root, sorted({store[len(root) + 1 :] for store in stores}, key=natural_key)), []
    found = list_files(places)
    folders = tuple(f"{place.rstrip('/')}/" for place in places if storage.is_folder(place))
    strangers = {
        name
        for name in found.names
        if found.url(name).startswith(folders)
        and not _SUFFIX.search(name)
        and "hdf5" not in formats.format_of(found.url(name)).kinds
    }
    if len(strangers) == len(found.names):
        advice = formats.suggest_source(places[0], "hdf5") or "it holds no HDF5, netCDF, MAT, Zarr or NumPy file"
        raise UsageError(f"{storage.shown(places[0])}: {advice}.")
    left_out = [
        *found.left_out(),
        *(LeftOut(found.shown(name), "such a file holds no arrays") for name in sorted(strangers)),
    ]
    return Listing(found.root, [name for name in found.names if name not in strangers]), left_out


def _find_stores(place: str) -> list[str]:
    place = place.rstrip("/")
    if storage.is_file(place):
        return []
    if not storage.is_folder(place):
        urls = storage.glob(place) if re.search(r"[*?[]", place) and not _is_for_files(place) else []
    elif formats.format_of(place) is formats.ZARR:
        return [place]
    else:
        urls = [storage.join(place, name) for name in storage.names(place) if name.endswith(".zarr")]
    return [url.rstrip("/") for url in urls if storage.is_folder(url) and formats.format_of(url) is formats.ZARR]


def _is_for_files(pattern: str) -> bool:
    return "**" in pattern or (bool(_SUFFIX.search(pattern)) and not pattern.endswith(".zarr"))


def stamp_of(urls: Sequence[str]) -> str:
    if not storage.is_folder(urls[0]):
        return file_stamps(urls)
    from shardwright.converters.arrays import zarr_stores

    return digest((url, zarr_stores.stamps(url)) for url in urls)


@contextmanager
def open_tree(file: ArrayFile) -> Iterator[Tree]:
    with tasks.reading(file.shown), ExitStack() as stack:
        found = _format_of(file.url)
        if found is formats.ZARR:
            from shardwright.converters.arrays import zarr_stores

            yield zarr_stores.ZarrTree(file)
        elif found in _NUMPY:
            from shardwright.converters.arrays import numpy_files

            yield stack.enter_context(numpy_files.open_numpy(file, found))
        else:
            if not file.twin and _choose_copier(file.url, found):
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="shardwright-"))
                file = replace(file, twin=os.path.join(folder, "twin.h5"))
                _make_twin(file)
            elif not file.twin and found is not formats.HDF5 and (advice := formats.suggest_source(file.url, "hdf5")):
                raise DataError(f"{file.shown}: {advice}.")
            yield stack.enter_context(hdf5.open_hdf5(file))


@contextmanager
def open_bundle(bundle: Bundle) -> Iterator[list[Tree]]:
    """Errors inside the block get the files' names."""
    with ExitStack() as stack:
        trees = [stack.enter_context(open_tree(file)) for file in bundle.files]
        with naming(bundle.shown):
            yield trees


def _format_of(url: str) -> formats.Format:
    try:
        return formats.format_of(url)
    except DataError as error:
        raise (DamagedFile(str(error)) if type(error) is DataError else error) from error.__cause__


def _choose_copier(url: str, found: formats.Format) -> Callable[[str, Any], None] | None:
    """What copies this file, given its path and the root of an HDF5 twin."""
    if found is formats.NETCDF3:
        return netcdf.copy_netcdf3
    if found in (formats.HDF5, formats.ZARR):
        return None
    from shardwright.converters.arrays import mat5

    return mat5.copy_mat if mat5.is_old_mat(storage.read(url, 0, mat5.HEADER_BYTES), url) else None


def _needs_twin(url: str) -> bool:
    found = _format_of(url)
    if found not in _NUMPY:
        return _choose_copier(url, found) is not None
    from shardwright.converters.arrays import numpy_files

    return numpy_files.needs_twin(url, found)


def make_twins(inventory: Inventory, context: Context) -> Inventory:
    twins: dict[str, str] = {}
    for url in inventory.urls:
        if _needs_twin(url):
            twins[url] = storage.join(context.scratch, f"twin-{len(twins)}")
    if twins:
        context.map("Unpacking", _make_twin, [ArrayFile(url, twin=twin) for url, twin in twins.items()])
    bundles = [
        replace(bundle, files=tuple(replace(file, twin=twins.get(file.url)) for file in bundle.files))
        for bundle in inventory.bundles
    ]
    return replace(inventory, bundles=bundles)


def _make_twin(file: ArrayFile) -> None:
    found = _format_of(file.url)
    with naming(file.shown), tasks.reading(file.shown):
        if found in _NUMPY:
            from shardwright.converters.arrays import numpy_files

            numpy_files.unpack(file, found)
            return
        copy = _choose_copier(file.url, found)
        if copy is None or file.twin is None:
            raise DamagedFile("it changed while it was being read.")
        with _fetch_to_disk(file.url) as path, hdf5.create_scratch_file(file.twin) as root:
            try:
                copy(path, root)
            except (ValueError, *hdf5.DAMAGE) as error:  # Such as a name or a shape that HDF5 refuses.
                storage.raise_if_disk_failed(error, file.shown)
                raise DamagedFile(f"it is damaged or cut off ({error}).") from error


@contextmanager
def _fetch_to_disk(url: str) -> Iterator[str]:
    if not storage.is_remote(url):
        yield url
        return
    with tempfile.NamedTemporaryFile(prefix="shardwright-") as local, storage.reader(url) as remote:
        shutil.copyfileobj(remote, local)
        local.flush()
        yield local.name


Roles = dict[str, dict[tuple[Any, ...], Bundle]]  # The files of each role by their key, which starts with the split.


def bundle_side_by_side(inventory: Inventory, request: ArrayRequest, context: Context) -> Inventory:
    """Bundles files such as x_train.npy and y_train.npy, images/1.npy and masks/1.npy, or u.nc and v.nc."""
    roles = {} if isinstance(request.places, Mapping) or request.per_group else _find_roles(inventory.bundles)
    try:
        contents = {role: _list_arrays(next(iter(bundles.values()))) for role, bundles in roles.items()}
    except DamagedFile:
        return inventory
    if not roles or not all(contents.values()):
        return inventory
    names = [name for held in contents.values() for name in held]
    shapes = {role: shape for role, held in contents.items() for shape in held.values() if shape is not None}
    if len(set(names)) == len(names) and not request.per_file:  # The arrays' own names tell them apart.
        return _bundle(inventory, roles, {}, request, context)
    if len(set(names)) > 1 or len(shapes) < len(roles):
        return inventory
    # Each file is one array, so only the files' names can tell.
    ranks = set(map(len, shapes.values()))
    if context.declared:
        are_features = any(role in context.declared for role in roles if role != names[0])
    else:
        are_features = (len(ranks) > 1 and not request.per_file) or sum(has_word(role, ROLES) for role in roles) > 1
    if are_features:
        return _bundle(inventory, roles, shapes, request, context)
    is_told = context.declared or request.label or request.features or any(request.constants.values())
    is_open = request.per_file is None and request.axis is None and not is_told
    if is_open and min(ranks) > 1 and max(map(len, roles)) > 1:
        raise _ask_what_files_are(inventory, roles, len({shape[0] for shape in shapes.values()}) == 1, request, context)
    return inventory


def _bundle(
    inventory: Inventory, roles: Roles, shapes: Mapping[str, tuple[int, ...]], request: ArrayRequest, context: Context
) -> Inventory:
    """`shapes` are those of the roles that are one array, which is then named for its role."""
    by_key: dict[Any, dict[str, Bundle]] = {}
    for role, held in roles.items():
        for key, bundle in held.items():
            by_key.setdefault(key, {})[role] = bundle
    bundles, strays = [], {}
    for key, members in by_key.items():
        first = next(iter(members.values()))
        if len(by_key) > 1 and not any(key) and all(len(roles[role]) == 1 for role in members):
            strays = members  # Such as classes.npy beside x_train.npy.
            continue
        for role in roles.keys() - members.keys():
            if len(roles[role]) > 1 and any(other[0] == key[0] for other in roles[role]):  # A test set may lack labels.
                raise DataError(f"{first.shown} has no partner among the files of {role!r}.")
        files = (replace(each.files[0], role=role if shapes else "") for role, each in members.items())
        bundles.append(Bundle(first.name, tuple(files)))
    context.decisions.take(f"Took files such as {bundles[0].shown} side by side, as features of the same samples.")
    left_out = [LeftOut(each.shown, "it has no split or number, as the others do") for each in strays.values()]
    result = Inventory(
        inventory.root, sorted(bundles, key=lambda b: natural_key(b.name)), [*inventory.left_out, *left_out]
    )
    rows = {shape[1:] for role, shape in shapes.items() if role not in strays and len(shape) > 1}
    for role, stray in strays.items():
        if shapes and shapes[role][1:] in rows and not has_word(role, DESCRIPTIONS):
            context.decisions.ask(
                f"{stray.shown} has rows like those of the other files, but no split or number.",
                Answer("it can be left out", source=request.source_of(result.urls)),
                Answer("only it is wanted", source=request.source_of([stray.files[0].url])),
            )
    return result


def _find_roles(bundles: Sequence[Bundle]) -> Roles:
    """A role is what a folder's or a file's name says beside a split and numbers. Partners agree in all else."""

    def schemes(name: str) -> list[tuple[str, tuple[Any, ...]]]:
        found = split_of(_SUFFIX.sub("", name))
        split, rest = (found.split, found.rest) if found else (None, _SUFFIX.sub("", name))
        folder, _, stem = rest.rpartition("/")
        above, _, parent = folder.rpartition("/")
        numbers = tuple(re.findall(r"\d+", stem))
        start, _, last = stem.rpartition("_")
        return [
            (parent, (split, above, *re.findall(r"\d+", parent), numbers or stem)),
            (stem, (split, folder, numbers)),
            (last, (split, folder, start, numbers)),
        ]

    candidates: list[Roles] = []
    for scheme in zip(*(schemes(bundle.name) for bundle in bundles), strict=True):
        roles: Roles = {}
        for bundle, (text, key) in zip(bundles, scheme, strict=True):
            roles.setdefault(re.sub(r"[\W_\d]+", "_", text).strip("_"), {})[key] = bundle
        is_shared = len({key for _, key in scheme}) < len(bundles)
        if 1 < len(roles) < _MOST_ROLES and is_shared and sum(map(len, roles.values())) == len(bundles):
            shared = set.intersection(*(set(role.split("_")) for role in roles))
            short = ["_".join(word for word in role.split("_") if word not in shared) or "data" for role in roles]
            candidates.append(dict(zip(short, roles.values(), strict=True)) if len(set(short)) == len(short) else roles)
    return max(candidates, key=lambda roles: sum(words_of(role) <= ROLES for role in roles), default={})


def _list_arrays(bundle: Bundle) -> dict[str, tuple[int, ...] | None]:
    """The arrays of a file that are no coordinates, with the shape of one that is all that the file holds."""
    with open_bundle(bundle) as (tree,):
        arrays, found = tree.walk("", WalkFindings()), {}
        for path, array in arrays.items():
            dimensions, is_lone = tree.dimensions(array), len(arrays) == 1
            if is_lone or (array.shape and dimensions[:1] != (path,) and not path.endswith(("_bnds", "_bounds"))):
                name = named.rest if (named := split_of(path)) else path
                found[name] = array.shape if is_lone and not dimensions else None
        return found


def file_answers(names: Sequence[str], request: ArrayRequest) -> list[Answer]:
    """The readings in which each of some files is one record."""
    answers = [Answer("each file is one record", {"per_file": True}, without=[] if request.axis is None else ["axis"])]
    folders = set(map(folder_of, names))
    if 1 < len(folders) < len(names) and all(folders) and not request.label:
        meaning = "each file is one record, and its folder is its class"
        answers.append(replace(answers[0], meaning=meaning, options={"per_file": True, "label": [FOLDER]}))
    return answers


def _ask_what_files_are(
    inventory: Inventory, roles: Roles, are_equally_long: bool, request: ArrayRequest, context: Context
) -> Exception:
    answers = [Answer("their rows are of one kind", {"per_file": False})]
    if all(len(held) == 1 for held in roles.values()):
        answers.append(Answer("each file holds the rows of one class", {"per_file": False, "label": ["key"]}))
    if are_equally_long and len({frozenset(held) for held in roles.values()}) == 1:
        places = {role: [_pattern([each.files[0].url for each in held.values()])] for role, held in roles.items()}
        answers.append(Answer("they are features of the same samples", source=request.source_of(places)))
    answers += file_answers([bundle.name for bundle in inventory.bundles], request)
    shown = listing([next(iter(held.values())).shown for held in roles.values()], 4)
    return context.decisions.stop(f"{shown} hold arrays of one form under unlike names.", *answers)


def _pattern(urls: list[str]) -> str:
    start = os.path.commonprefix(urls)  # noqa: RUF071 (a pattern may start in the middle of a name)
    end = os.path.commonprefix([url[len(start) :][::-1] for url in urls])[::-1]  # noqa: RUF071
    return urls[0] if len(urls) == 1 else f"{start}*{end}"
