"""Walk a folder on disk, so that each file is met once whatever links lead to it.

Links wait until all that has a path of its own is listed. So a file goes by its real path if the walk covers that,
and else by the first link that leads to it. No folder is listed twice, so links that form a cycle do no harm.
"""

import errno
import heapq
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_Identity = tuple[int, int]


@dataclass(frozen=True)
class Skipped:
    """An entry that a walk does not give.

    Attributes:
        reason: Why, as a clause.
        same_as: For a link, the path under which the walk gives its target; "" is the walked folder itself.
    """

    name: str
    reason: str
    same_as: str | None = None


def _identity(path: str) -> _Identity:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def why_no_file(path: str) -> str | None:
    """Why a path on disk can never be read as a file, as a clause. To open a pipe would be to wait for ever.

    A link that leads nowhere gives None: its file is missing, and whoever reads it must hear of that.
    """
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        return "a link to itself" if error.errno == errno.ELOOP else None
    return None if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else "a pipe, a socket or a device"


class DiskWalk:
    """One walk of `root`. Paths for which `ignore` is true are passed over, with all that is under them."""

    def __init__(self, root: str, ignore: Callable[[str], bool], skipped: list[Skipped]) -> None:
        self._root = root
        self._ignore = ignore
        self._skipped = skipped
        self._listed: dict[_Identity, str] = {}
        self._folder_links: list[str] = []  # A heap, so that the same link wins on every file system.
        self._file_links: list[str] = []
        self._target_folders: dict[str, str | None] = {}

    def files(self) -> Iterator[str]:
        yield from self._under("")
        inside = os.path.join(os.path.realpath(self._root), "")
        while self._folder_links:
            name = heapq.heappop(self._folder_links)
            target = os.path.join(os.path.realpath(os.path.join(self._root, name)), "")
            if inside.startswith(target):
                self._skipped.append(Skipped(name, "a link back up the tree"))
            else:
                yield from self._under(name)
        for name in self._file_links:
            if original := self._original(name):
                self._skipped.append(Skipped(name, "a link to a file that is read already", original))
            else:
                yield name

    def _under(self, top: str) -> Iterator[str]:
        pending = [top]
        while pending:
            folder = pending.pop()
            path = os.path.join(self._root, folder)
            first = self._listed.setdefault(_identity(path), folder)
            if first != folder:
                self._skipped.append(Skipped(folder, "a link to a folder that is read already", first))
                continue
            prefix = f"{folder}/" if folder else ""
            with os.scandir(path) as entries:
                for entry in entries:
                    name = prefix + entry.name
                    if self._ignore(name):
                        continue
                    if entry.is_file(follow_symlinks=False):
                        yield name
                    elif entry.is_dir(follow_symlinks=False):
                        pending.append(name)
                    else:
                        self._put_off(entry.path, name)

    def _put_off(self, path: str, name: str) -> None:
        """Note an entry that is no plain file or folder."""
        if reason := why_no_file(path):
            self._skipped.append(Skipped(name, reason))
        elif os.path.isdir(path):
            heapq.heappush(self._folder_links, name)
        else:
            self._file_links.append(name)

    def _original(self, link: str) -> str | None:
        """The path of a link's target, if the walk has met that file."""
        path = os.path.join(self._root, link)
        folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)))
        if folder not in self._target_folders:
            self._target_folders[folder] = self._listed.get(_identity(folder)) if os.path.isdir(folder) else None
        listed_as = self._target_folders[folder]
        if listed_as is None:
            return None
        original = os.path.join(listed_as, name)
        return original if os.path.exists(path) and not self._ignore(original) else None
