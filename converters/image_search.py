"""Find the image files of a folder or a glob, and account for all else that is there."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters import formats
from shardwright.converters.globs import Glob
from shardwright.converters.image_names import stem
from shardwright.converters.source import LeftOut
from shardwright.errors import DataError, UsageError, counted, listing, option
from shardwright.images.header import looks_like_image
from shardwright.storage.paths import matches
from shardwright.storage.walking import Skipped, why_no_file

_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"})
_SIGNATURE_BYTES = 16
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Found:
    """What lies under `root`, by relative path. Hidden files and the system's own are not even `others`.

    Attributes:
        images: The files that are images, by their extension or by their content.
        glob: The pattern that the paths match, if one was given.
    """

    root: str
    images: Sequence[str]
    others: Sequence[str]
    skipped: Sequence[Skipped]
    glob: Glob | None = None

    def url(self, name: str) -> str:
        return storage.join(self.root, name)

    def shown(self, name: str) -> str:
        return storage.shown(self.url(name))

    def notes(self) -> list[str]:
        if not self.others:
            return []
        names = listing(sorted(self.others), _NAMES_SHOWN)
        return [f"Ignored {counted(len(self.others), 'file')} in {storage.shown(self.root)}, not images: {names}."]

    def left_out(self) -> list[LeftOut]:
        return [LeftOut(self.shown(item.name), item.reason) for item in sorted(self.skipped, key=lambda s: s.name)]


def in_folder(root: str, kind: str, exclude: Sequence[str] = ()) -> Found:
    """The files under a folder, for a source of `kind`, but for the paths that a glob of `exclude` matches."""
    if not storage.is_folder(root):
        if advice := formats.redirection(root, "folder"):
            raise UsageError(f"{storage.shown(root)} is no folder: {advice}.")
        if storage.is_file(root):
            raise UsageError(
                f"{storage.shown(root)} is a file, not a folder of images. If it is an archive, unpack it."
            )
        raise UsageError(f"There is no folder {storage.shown(root)}.")
    globs = {pattern: Glob.of(pattern) for pattern in exclude}
    used: set[str] = set()

    def is_unwanted(path: str) -> bool:
        matching = [pattern for pattern, glob in globs.items() if glob.matches(path)]
        used.update(matching)
        return bool(matching) or _is_clutter(path)

    found = _walked(root, is_unwanted if exclude else _is_clutter)
    if unused := [pattern for pattern in exclude if pattern not in used]:
        raise UsageError(
            f"{option('exclude', unused[0])} matches nothing. Give a path from inside {storage.shown(root)}, "
            "or start the pattern with **/ for any depth."
        )
    if not found.images:
        advice = formats.redirection(root, kind)
        raise DataError(f"{storage.shown(root)} has no images" + (f": {advice}." if advice else "."))
    return found


def everything_in(root: str) -> Found:
    """The files under a folder, which need not have images."""
    return _walked(root, _is_clutter)


def at_place(place: str) -> Found:
    """The files of a folder, or those that a glob matches."""
    wildcard = re.search(r"[*?]", place)
    if wildcard is None or storage.is_folder(place):
        return in_folder(place, "pairs")
    root = place[: wildcard.start()].rpartition("/")[0] or "/"
    pattern = place[len(root) :].lstrip("/")
    glob = Glob.of(pattern)
    skipped: list[Skipped] = []
    if "**" in pattern and not storage.is_remote(root) and storage.is_folder(root):
        # The standard library's glob goes round and round in folders that link to each other.
        walked = list(storage.walk(root, _is_clutter, skipped))
        names = [name for name in walked if glob.matches(name)]
        unmatched = [name for name in walked if not glob.matches(name)]
        aliases, skipped = through_links(unmatched, skipped, glob.matches)
        names += aliases
    else:
        names = _globbed(place, root, skipped)
    images, others = _sorted_out(root, names)
    if not images:
        raise UsageError(f"{storage.shown(place)} matches no image.")
    return Found(root, images, others, skipped, glob)


def through_links(
    names: Sequence[str], skipped: Sequence[Skipped], is_wanted: Callable[[str], bool]
) -> tuple[list[str], list[Skipped]]:
    """The wanted ones among the other paths that skipped links give to some files, and what is still skipped."""
    links: dict[str, list[str]] = {}
    for item in skipped:
        if item.same_as:
            links.setdefault(item.same_as, []).append(item.name)
    aliases, followed = [], set()
    for name in names if links else ():
        target = name
        while target:
            for link in links.get(target, ()):
                alias = link + name[len(target) :]
                if is_wanted(alias):
                    aliases.append(alias)
                    followed.add(link)
            target = target.rpartition("/")[0]
    return aliases, [item for item in skipped if item.name not in followed]


def _is_clutter(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.startswith(".") or name.lower() in _CLUTTER


def _walked(root: str, ignore: Callable[[str], bool]) -> Found:
    skipped: list[Skipped] = []
    images, others = _sorted_out(root, storage.walk(root, ignore, skipped))
    return Found(root, images, others, skipped)


def _globbed(place: str, root: str, skipped: list[Skipped]) -> list[str]:
    names = []
    for url in matches(place):
        name = url[len(root) :].lstrip("/")
        if any(map(_is_clutter, name.split("/"))):
            continue
        reason = None if storage.is_remote(url) else why_no_file(url)
        if reason:
            skipped.append(Skipped(name, reason))
        else:
            names.append(name)
    return names


def _sorted_out(root: str, names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The names of images, and the others."""
    images, others = [], []
    for name in names:
        if stem(name) != name or _starts_as_image(storage.join(root, name)):
            images.append(name)
        else:
            others.append(name)
    return images, others


def _starts_as_image(url: str) -> bool:
    return storage.is_file(url) and looks_like_image(storage.read(url, 0, _SIGNATURE_BYTES))
