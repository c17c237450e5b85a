"""The folders that hold images, as a tree. Guesses are made on this, so they cost nothing for each file."""

from collections import Counter
from collections.abc import Iterable, Sequence

Folder = tuple[str, ...]  # The names from the root down. The root itself is ().
_MOST_SPELLED = 4


def shown(folder: Folder) -> str:
    return "".join(f"{name}/" for name in folder) or "./"


class Tree:
    """The folders of some images, whose paths are `keys`.

    Attributes:
        folder_of: The folder of each image.
        direct: How many images lie in each folder itself, for the folders that have any.
        total: How many lie in or under each folder.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        paths = [key.rpartition("/")[0] for key in keys]
        folders = {path: tuple(path.split("/")) if path else () for path in dict.fromkeys(paths)}
        self.keys = keys
        self.folder_of = [folders[path] for path in paths]
        self.direct: Counter[Folder] = Counter({folders[path]: count for path, count in Counter(paths).items()})
        self.total: Counter[Folder] = Counter()
        self._children: dict[Folder, list[Folder]] = {}
        for folder, count in self.direct.items():
            for depth in range(len(folder) + 1):
                above = folder[:depth]
                if above and above not in self.total:
                    self._children.setdefault(above[:-1], []).append(above)
                self.total[above] += count

    def children(self, folder: Folder) -> list[Folder]:
        return self._children.get(folder, [])

    def chain(self, folder: Folder) -> Folder:
        """The first folder from here down that has no subfolder, or several."""
        while len(self.children(folder)) == 1:
            folder = self.children(folder)[0]
        return folder

    def keys_in(self, folders: Iterable[Folder]) -> list[str]:
        """The paths of the images in or under some folders."""
        prefixes = tuple("".join(f"{name}/" for name in folder) for folder in folders)
        return [key for key in self.keys if key.startswith(prefixes)]


def patterns(folders: Sequence[Folder]) -> list[str]:
    """Globs that exclude some folders: their paths or, for many, their names at their depth."""
    if len(folders) <= _MOST_SPELLED:
        return ["/".join(folder) for folder in folders]
    return list(dict.fromkeys("*/" * (len(folder) - 1) + folder[-1] for folder in folders))
