"""Give each entry its split: by the set's lists of images, or else by the names of its folders."""

import os
from collections.abc import Mapping, Sequence

from shardwright.blocks.columns import offsets_of
from shardwright.converters import path_splits
from shardwright.converters.detection import matching
from shardwright.converters.detection.annotations import BOX, LABEL, Annotations, Entry, Remarks
from shardwright.converters.detection.search import Layout
from shardwright.converters.detection.texts import read_lines
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, context, counted, listing, option
from shardwright.format.dtypes import Array

Members = Mapping[str, Sequence[Entry]]  # By split, the images that are listed for it, as entries with no objects.


def listed_names(layout: Layout, name: str) -> list[str]:
    with context(layout.shown(name)):
        return list(dict.fromkeys(line for line in read_lines(layout.url(name)) if line and not line.startswith("#")))


def by_lists(
    annotations: Annotations, members: Members, job: Context, remarks: Remarks, *, keeps_orphans: bool
) -> Annotations:
    """The listed images, with their annotations. `keeps_orphans` also keeps annotations whose image is missing."""
    annotated: dict[str, list[int]] = {}
    for index, entry in enumerate(annotations.entries):
        annotated.setdefault(entry.image, []).append(index)
    orphans = annotated.pop("", [])
    picked: list[tuple[int, str | None]] = []
    bare: list[Entry] = []
    for split, listed in members.items():
        for member in listed:
            if member.image in annotated:
                picked += [(index, split) for index in annotated[member.image]]
            else:
                member.split = split
                bare.append(member)
    if keeps_orphans:
        picked += [(index, None) for index in orphans]
    listed_images = {member.image for listed in members.values() for member in listed}
    unlisted = [index for image, own in annotated.items() if image not in listed_images for index in own]
    if job.own_splits is False:
        picked += [(index, None) for index in unlisted]
    elif unlisted:
        example = annotations.entries[unlisted[0]].image
        text = (
            f"Left out {counted(len(unlisted), 'annotated image')} that no split lists, such as {example}. "
            f"Pass {option('own_splits', False)} to take all images, as one split."
        )
        (remarks.warnings if len(unlisted) > len(picked) else remarks.notes).append(text)
        remarks.accounted.update(annotations.entries[index].image for index in unlisted)
    if orphans and not keeps_orphans:
        origins = [annotations.entries[index].origin for index in orphans]
        remarks.left_out += [LeftOut(origin, "annotations of no image") for origin in origins]
    result = annotations.take([index for index, _ in picked])
    for entry, (_, own) in zip(result.entries, picked, strict=True):
        entry.split = own
    return result.with_empty(bare)


def by_folders(annotations: Annotations, files: Sequence[str]) -> None:
    """`files` are those of the first entries. Their folders count where those of the images name no split."""
    entries = annotations.entries
    of_images = path_splits.by_folder([entry.image for entry in entries])
    of_files = path_splits.by_folder(files)
    for index, entry in enumerate(entries):
        entry.split = of_images[index] or (of_files[index] if index < len(files) else None)


def without_repeats(annotations: Annotations, job: Context, remarks: Remarks) -> Annotations:
    """Each image once. It may be named twice only with the same objects, and in one split."""
    entries, offsets = annotations.entries, offsets_of(annotations.counts)

    def objects_of(index: int) -> list[bytes]:
        return [annotations.objects[name][offsets[index] : offsets[index + 1]].tobytes() for name in (BOX, LABEL)]

    firsts: dict[str, int] = {}
    kept, shared = [], []
    for index, entry in enumerate(entries):
        first = firsts.setdefault(entry.image, index) if entry.image else index
        if first == index or entry.cause or entries[first].cause:
            kept.append(index)
        elif objects_of(first) != objects_of(index):
            origins = " and ".join(dict.fromkeys([entries[first].origin, entry.origin]))
            raise DataError(
                f"{entry.image} is annotated twice, with other objects, in {origins}. "
                "Name only the annotations that are wanted, by their file, their folder or a glob."
            )
        elif entries[first].split != entry.split and job.own_splits is not False:
            shared.append(f"{entry.image} ({entries[first].split or 'none'} and {entry.split or 'none'})")
    if shared:
        raise DataError(
            f"The splits share {counted(len(shared), 'image')}: {listing(shared, 3)}. Keep each in one split, or pass "
            f"{option('own_splits', False)} to take each once; {option('splits')} then makes new splits."
        )
    if len(kept) == len(entries):
        return annotations
    remarks.notes.append(f"Left out {counted(len(entries) - len(kept), 'repeat')} of an image that is named twice.")
    return annotations.take(kept)


def for_survey(entries: Sequence[Entry], job: Context) -> tuple[list[str], Array] | None:
    """`Survey.splits`. A set of one split gives way to the user's name for it."""
    named = {entry.split for entry in entries} - {None}
    if job.own_splits is False or not named or (len(named) == 1 and job.names_splits):
        return None
    if lacking := [entry for entry in entries if entry.split is None and not entry.cause]:
        places = sorted({os.path.dirname(entry.image) if entry.id is None else entry.origin for entry in lacking})
        raise DataError(
            f"The set has splits ({listing(sorted(map(str, named)))}), and {listing([p or '.' for p in places], 3)} is "
            f"named for none. Pass {option('own_splits', False)} to pool all, or convert each by itself, with "
            f"{option('split')}."
        )
    return path_splits.for_survey([entry.split for entry in entries])


def remark_on_unannotated(annotations: Annotations, remarks: Remarks, *, is_usual: bool) -> None:
    """Tell of images with no file of annotations. `is_usual` if that is how the format says "no objects"."""
    by_split: dict[str | None, list[Entry]] = {}
    for entry in annotations.entries:
        by_split.setdefault(entry.split, []).append(entry)
    for split, entries in by_split.items():
        bare = [entry.image for entry in entries if not entry.origin and not entry.cause]
        if not bare:
            continue
        where = f" in split {split}" if split else ""
        text = f"Found no annotations, and so no objects, for {counted(len(bare), 'image')}{where}: {listing(bare, 3)}."
        is_expected = (split or "").startswith("test") if len(bare) == len(entries) else is_usual
        if is_expected:
            remarks.notes.append(text)
        else:
            remarks.warnings.append(f"{text} If they show objects, add their annotations or take them out of the set.")


def members_of(layout: Layout, name: str, names: Sequence[str], found: Sequence[Sequence[str]]) -> list[Entry]:
    """The entries for the lines of the list `name`, from the images that were found for each."""
    members = []
    for line, images in zip(names, found, strict=True):
        member = Entry("", line)
        matching.settle(member, images)
        if member.cause:
            member.origin = layout.shown(name)
        members.append(member)
    return members
