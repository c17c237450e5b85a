"""A folder of images: one folder a class, or flat, with or without tables of labels.

The evidence is weighed in this order: the user's options, the folders' names, the files' names, and the files that lie
beside the images. An answer about the layout changes all that follows from it, so such a question stops at once.

Links are followed, but a file is read once, under its real path if that is inside the folder. Links to single files
outside it are all read, as caches keep equal files only once. A copy of the whole folder inside itself is left out, if
all paths and the bytes of 32 files agree.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from shardwright import storage
from shardwright.converters.decisions import Decisions
from shardwright.converters.image_features import BYTES, CHANNELS, DTYPE, are_large, choose_image_feature
from shardwright.converters.images import class_folders, side_files
from shardwright.converters.images.class_folders import NO_CLASSES, ClassFolders, FolderTree, find_exclusions
from shardwright.converters.images.discovery import FoundImages, as_key, find_images_in_folder, vocabulary
from shardwright.converters.images.file_records import (
    IMAGE,
    KEY,
    LABEL,
    FileColumn,
    FileRecords,
    LabelColumn,
    ValueColumn,
    declared_classes,
    find_copies,
    may_add,
    read_headers,
)
from shardwright.converters.images.label_columns import ColumnOptions
from shardwright.converters.images.label_tables import NameIndex
from shardwright.converters.images.pairing import Side, find_pairing, find_pairs_by_words, find_pairs_of_classes
from shardwright.converters.images.side_files import FolderImages, LabelTableReader
from shardwright.converters.options import (
    ImageOptions,
    Parsed,
    as_list,
    flag,
    positional,
    switch,
)
from shardwright.converters.source import Context, Source, Survey, digest
from shardwright.converters.splits import TRAINING_WORDS, NamedSplits, assign_splits, find_splits, split_in
from shardwright.errors import UsageError, counted, listing, option
from shardwright.images.header import GREY, RGB
from shardwright.questions import Answer, OtherSource
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.storage.paths import Path

_DATA_SUFFIXES = vocabulary(
    ".npy .npz .h5 .hdf5 .nc .nii .mha .nrrd .svs .mp4 .avi .mov .wav .flac .dng .cr2 .nef .svg"
)
_COMPARED_FILES = 32


def _parse_globs(patterns: str | Sequence[str]) -> list[str]:
    return [pattern.removeprefix("./").rstrip("/") for pattern in as_list(patterns)]


def _parse_tables(labels: Path | Sequence[Path] | Literal[False]) -> str | list[str] | Literal[False]:
    if labels is False:
        return False
    urls = [storage.locate(path) for path in as_list(labels)]
    return urls[0] if len(urls) == 1 else urls


@dataclass(eq=False, repr=False)
class ImageFolder(ColumnOptions, ImageOptions, Source):
    """A folder of images: one folder a class, or flat, with labels or captions beside them.

    A record has `image`, `key` (the file's path under `root`) and, where there are classes, `label`. Folders that are
    named like train, val and test become the splits, and the folders in them the classes. Without such folders, labels
    and captions come from the files' names, or from the tables and text files beside them. `labels=False` reads none.

    A table of labels may be in any format that `Table` reads, or have lines such as `img0.jpg 0`. It names files by
    path or by name, with any extension or none. Its only other column, or one called label, class, category or target,
    is the label. Columns of 0 and 1 are a class each. Where an image has several classes, `label` is a list. A column
    called text, caption, prompt or transcription is a text feature, and a .txt or .caption file with an image's name is
    its `text`. An id that repeats, such as a column `patient_id` or folders like `patient001`, is kept for `split_by`.

    In `exclude`, `*` stays within one name, and `**/` is any depth. Several class levels make names such as
    `Greek/alpha`.

    >>> from pathlib import Path
    >>> from PIL import Image
    >>> for name in ("cat", "dog"):
    ...     Path("pets", name).mkdir(parents=True)
    ...     Image.new("RGB", (40, 30)).save(f"pets/{name}/{name}.png")
    >>> _ = sw.convert(sw.ImageFolder("pets", resize=16), "out")
    >>> data = sw.open("out")
    >>> data[0]["image"].shape, data.schema["label"].classes
    ((16, 16, 3), ('cat', 'dog'))
    """

    kind = "images"
    shuffles_by_default = True

    root: Parsed = positional("The folder that holds the images, at any depth.", "DIR")
    class_level: Parsed = flag(
        "The folder that is the class: 1 is the outermost, -1 the last, 0 none.", "N", number=True, many=True
    )
    class_from_name: bool = switch("Take the class from names such as cat.0.jpg.")
    exclude: Parsed = flag("Leave out these files or folders.", "GLOB", many=True, parse=_parse_globs)
    labels: Parsed = flag(
        "A table of file names and classes, if it is not found.",
        "FILE",
        many=True,
        off="Read no table or text file beside the images.",
        parse=_parse_tables,
    )
    matched_only: bool = switch("Leave out images with no row, and rows with no image.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(level, int) for level in self.class_level):
            raise UsageError(f"{option('class_level')} is a whole number or a list of them, not {self.class_level!r}.")
        if self.class_level and self.class_from_name:
            raise UsageError(f"Pass either {option('class_level')} or {option('class_from_name', True)}.")

    def survey(self, context: Context) -> Survey:
        found = self._drop_copy(find_images_in_folder(self.root, self.kind, self.exclude or ()), context)
        _require_mostly_images(found, context)
        named, folders = self._find_splits_and_classes(found, context)
        index = NameIndex(list(map(as_key, found.images)))
        splits = named.splits if named else [""] * len(found.images)
        images = FolderImages(found, index, folders.tree.by_file(folders.names), folders.as_read(), splits)
        are_named = self._take_file_names(images, named.rests if named else found.images, context)
        self._read_files(images, folders, context)
        has_labels = any(name == LABEL or isinstance(own, LabelColumn) for name, own in images.features.items())
        has_only_names = are_named and not images.features  # They are weaker evidence than annotations.
        if not has_labels and not (images.features and folders.are_groups and not self.class_level):
            self._take_classes(images, folders, context, are_named=are_named)
        is_open = not self._has_classes and may_add(LABEL, context)
        if is_open and self.labels is not False and (has_only_names or not images.features):
            side_files.require_no_annotations(images, context)
        if is_open and not images.features:
            folders.say_wrappers(context.decisions)
        _keep_groups(images, folders.tree, context)
        context.decisions.require_answers()
        return self._build_survey(images, context)

    @property
    def _has_classes(self) -> bool:
        """Whether the user has said where in the paths the classes are."""
        return bool(self.class_level or self.class_from_name)

    def _drop_copy(self, found: FoundImages, context: Context) -> FoundImages:
        copy = _copy_of_itself(found, declared_classes(context))
        if copy is None:
            return found
        text = f"Left out {copy}/: a copy of the folders beside it."
        context.decisions.take(text, {"exclude": [copy]}, changes_data=True)
        return replace(found, images=[name for name in found.images if not name.startswith(f"{copy}/")])

    def _find_splits_and_classes(self, found: FoundImages, context: Context) -> tuple[NamedSplits | None, ClassFolders]:
        """The splits and the classes that the paths tell."""
        declared, trial = declared_classes(context), Decisions()
        named = find_splits(found.images, replace(context, decisions=trial), self.root)
        tree = FolderTree(found.images, named)
        if tree.has_classes_for_splits(self.class_level, declared):
            named, tree, trial = None, FolderTree(found.images, None), Decisions()
        folders = ClassFolders(tree, declared, self.class_level)
        if any(self.class_level) and not folders.names:
            raise UsageError(f"{option('class_level')} finds no class in paths such as {found.images[0]}.")
        is_declared = bool(folders.names) and set(folders.names.values()) <= set(declared)
        if not (self._has_classes or self.labels or is_declared) and may_add(LABEL, context):
            _require_no_pairs(found, folders, context)
        if named and trial.questions:
            # Beside train/ and test/, the rest may not belong. Beside cat/ and dog/, test/ may not.
            unnamed = {path for path, rest in zip(found.images, named.rests, strict=True) if path == rest}
            pairs = zip(found.images, named.splits, strict=True)
            has_training = any(split in TRAINING_WORDS and path not in unnamed for path, split in pairs)
            unwanted = [path for path in found.images if (path in unnamed) == has_training]
            globs = find_exclusions(unwanted, found.images)
            example = next(path for path in found.images if path not in unnamed)
            raise context.decisions.stop(
                f"Some paths tell a split, such as {example}, and others do not, such as {min(unnamed)}.",
                *trial.questions[0].answers,
                Answer(f"{listing(globs, 4)} is not wanted", {"exclude": globs}),
            )
        return named, folders

    def _take_file_names(self, images: FolderImages, paths: Sequence[str], context: Context) -> bool:
        """Whether names such as cat.0.jpg give the classes."""
        is_open = not self.class_level and not any(images.classes) and may_add(LABEL, context)
        if not (self.class_from_name or is_open):
            return False
        names = list(map(class_folders.class_in_name, paths))
        if self.class_from_name and not any(names):
            raise UsageError(f"{option('class_from_name', True)} finds no class in names such as {paths[0]}.")
        if not (
            self.class_from_name or class_folders.could_be_classes(names, images.splits, declared_classes(context))
        ):
            return False
        images.classes, images.as_read = names, {"class_from_name": True}
        return True

    def _read_files(self, images: FolderImages, folders: ClassFolders, context: Context) -> None:
        wants_labels = not self._has_classes and may_add(LABEL, context)
        reader = LabelTableReader(images, ColumnOptions.of(self), self.matched_only, wants_labels, context)
        if self.labels:
            reader.read_given(as_list(self.labels))
        elif self.labels is not False:
            # A file in a class's folder, such as a list of its boxes, does not speak for the set.
            inside = tuple("/".join(folder) + "/" for folder in folders.class_folders())
            others = images.found.others
            reader.read_found([name for name in others if "metadata." in name or not name.startswith(inside)])
        given = list(ColumnOptions.of(self).given())
        if given and not images.read:
            raise UsageError(f"{option(given[0])} needs a table. Name one with {option('labels')}.")
        if self.labels is not False:
            side_files.read_text_files(images, context)

    def _take_classes(self, images: FolderImages, folders: ClassFolders, context: Context, *, are_named: bool) -> None:
        """Those of the paths. An image that has none, in a split whose others have one, is a stray."""
        if not are_named:
            folders.unify_spellings(context.decisions)
            images.classes = folders.tree.by_file(folders.names)
            if folders.names and len(folders.tree.splits) > 1:
                images.classes = class_folders.with_classes_in_names(images.classes, images.splits, images.found.images)
            if not self.class_level and not set(folders.names.values()) <= set(declared_classes(context)):
                folders.require_one_reading(context.decisions, has_captions=bool(images.features))
        elif not self.class_from_name:
            text = f"Took the classes from the files' names, such as {images.found.images[0]}."
            context.decisions.take(text, images.as_read, other=Answer("they are no classes", {"class_level": [0]}))
        labelled = {split for split, name in zip(images.splits, images.classes, strict=True) if name}
        strays = [
            index
            for index, (split, name) in enumerate(zip(images.splits, images.classes, strict=True))
            if not name and split in labelled and index not in images.unwanted
        ]
        where = "with no class in its name" if are_named else "beside the class folders"
        if len(strays) > context.budget(len(images.splits)):
            paths = [images.found.images[index] for index in strays]
            given = ["class_level"] * bool(self.class_level) + ["class_from_name"] * self.class_from_name
            raise context.decisions.stop(
                f"{paths[0]} is an image {where} ({counted(len(paths), 'such image')}).",
                Answer("those are not wanted", {"exclude": find_exclusions(paths, images.found.images)}),
                replace(NO_CLASSES, without=given),
            )
        images.causes.update(dict.fromkeys(strays, f"it is an image {where}"))
        if labelled or LABEL in context.declared:
            own = LabelColumn.single(images.classes).settled(LABEL, context, has_gaps=False)
            images.features = {LABEL: own, **images.features}

    def _build_survey(self, images: FolderImages, context: Context) -> Survey:
        """The wanted images are the first records. A table's rows that have no image follow, as bad ones."""
        wanted = [index for index in range(len(images.splits)) if index not in images.unwanted]
        lone = images.lone_rows
        files = FileColumn(self.root, [images.found.images[index] for index in wanted] + [""] * len(lone))
        keys = [images.index.keys[index] for index in wanted] + list(lone)
        causes = {position: images.causes[index] for position, index in enumerate(wanted) if index in images.causes}
        causes.update(enumerate(lone.values(), len(wanted)))
        values = {name: own.pick([*wanted, *[None] * len(lone)]) for name, own in images.features.items()}
        splits = [images.splits[index] for index in wanted + wanted[:1] * len(lone)]

        (headers,), stamp = read_headers([files], causes, context)
        columns = {name: own.stored() for name, own in values.items()}
        records = FileRecords({IMAGE: files}, keys, causes, columns, {IMAGE: are_large(headers)})
        records.admit(context)
        good = np.delete(np.arange(len(keys)), list(causes))
        if context.wanted_dtype(IMAGE) is None:
            _require_one_kind(files, headers, good, context)
        image, recipe, size = choose_image_feature(IMAGE, headers[good], ImageOptions.of(self), context)
        features = {IMAGE: image, **{name: own.feature(list(causes)) for name, own in values.items()}}
        unread = [name for name in images.found.others if images.found.url(name) not in images.read]
        token = digest([stamp, splits, *(own.values for own in values.values())])
        return Survey(
            features | {KEY: Feature("text", provenance=True)},
            len(keys),
            size + sum(map(len, keys)),
            records.part,
            lambda: token,
            notes=replace(images.found, others=unread).notes(),
            recipes={IMAGE: recipe},
            splits=assign_splits(splits) if any(splits) else None,
            record=f"an image under {storage.shown(self.root)}",
            left_out=images.left_out + images.found.left_out(),
            parents=find_copies(files, headers[:, BYTES], context),
        )


def _keep_groups(images: FolderImages, tree: FolderTree, context: Context) -> None:
    """Folders such as patient00001 become a feature, so that any splits that are drawn can hold each together."""
    groups = {place: next(filter(class_folders.group_in, place.folder), "") for place in tree.places}
    name, *others = {class_folders.group_in(folder) for folder in groups.values()}
    if name and not others and name not in images.features and may_add(name, context):
        images.features[name] = ValueColumn([(folder,) for folder in tree.by_file(groups)])


def _copy_of_itself(found: FoundImages, declared: Sequence[str]) -> str | None:
    """The second copy that many archives hold, as flowers/flowers/daisy beside flowers/daisy.

    It has the paths of all the images outside it, and in a sample their bytes too.
    """
    names = found.images
    start = os.path.commonprefix([names[0], names[-1]]).rfind("/") + 1  # noqa: RUF071 (the rest is cut off)
    tops = Counter(name[: name.find("/", start) + 1] for name in names)
    for top in [top for top, count in tops.items() if count * 2 == len(names) and len(top) > start]:
        name = top[start:-1]
        if name in declared or (len(tops) == 2 and split_in(name)):
            continue
        copies = [path for path in names if path.startswith(top)]
        originals = [path for path in names if not path.startswith(top)]
        (inner, own), (outer, others) = _below_shared(copies), _below_shared(originals)
        if inner.count("/") > outer.count("/") and own == others and any("/" in path for path in own):
            pairs = list(zip(copies, originals, strict=True))[:: len(copies) // _COMPARED_FILES + 1]
            if all(storage.read(found.url(one)) == storage.read(found.url(two)) for one, two in pairs):
                return top[:-1]
    return None


def _below_shared(paths: Sequence[str]) -> tuple[str, list[str]]:
    start = os.path.commonprefix(list(paths)).rfind("/") + 1  # noqa: RUF071 (the rest is cut off)
    return paths[0][:start], [path[start:] for path in paths]


def _require_mostly_images(found: FoundImages, context: Context) -> None:
    """Images may be only the previews of arrays, volumes or films."""
    suffixes = Counter(os.path.splitext(name.removesuffix(".gz"))[1] for name in found.others)
    for suffix, count in suffixes.items():
        if suffix.lower() in _DATA_SUFFIXES and count >= len(found.images) and not context.declared:
            glob = f"**/*{suffix}*"
            place = storage.shown(found.url(glob))
            raise context.decisions.stop(
                f"Beside {counted(len(found.images), 'image')} there are {counted(count, f'{suffix} file')}.",
                Answer("only the images are wanted", {"exclude": [glob]}),
                Answer("those files are wanted", source=OtherSource(["files", place], f"sw.Files({place!r})")),
            )


def _require_no_pairs(found: FoundImages, folders: ClassFolders, context: Context) -> None:
    pairing = find_pairs_by_words(found.root, found.images)
    pairing = pairing or find_pairs_of_classes(found.root, found.images, folders.tree.by_file(folders.names))
    if pairing is None:
        return
    name, last = list(pairing.sides.items())[-1]
    globs = find_exclusions(last.paths, found.images)
    raise context.decisions.stop(
        f"The files pair up as {' and '.join(pairing.sides)}, such as {found.shown(last.paths[0])}.",
        *pairing.answers(),
        Answer(f"the files of {name} are not wanted", {"exclude": globs}),
        Answer("each file is an image of its own", folders.as_read()),
    )


def _require_one_kind(files: FileColumn, headers: Array, good: Array, context: Context) -> None:
    """Photos and depth maps have nothing in common, though both could be stored as colour of 16 bits."""
    is_deep = headers[good, DTYPE] != dtypes.NAMES.index("uint8")
    maps = [files.names[index] for index in good[is_deep & (headers[good, CHANNELS] == GREY)].tolist()]
    if not maps or not (~is_deep & (headers[good, CHANNELS] >= RGB)).any():
        return
    deep = set(maps)
    photos = [name for name in files.names if name and name not in deep]
    pairing = find_pairing({IMAGE: Side(files.root, photos), "depth": Side(files.root, maps)})
    answers = pairing.answers() if pairing and pairing.pairs * 2 >= len(photos) else []
    answers.append(Answer("only the photos are wanted", {"exclude": find_exclusions(maps, photos)}))
    answers.append(Answer("only the maps are wanted", {"exclude": find_exclusions(photos, maps)}))
    if all(dtypes.NAMES[code] in ("uint8", "uint16") for code in np.unique(headers[good, DTYPE])):
        answers.append(Answer("all are pictures of one kind", {"cast": {IMAGE: "uint16"}}))
    raise context.decisions.stop(
        f"There are colour photos of 8 bits, such as {photos[0]}, and grey maps of more, such as {maps[0]}.", *answers
    )
