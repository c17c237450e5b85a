"""Find the image that a cell of a table names."""

import functools
from collections.abc import Sequence

from shardwright.converters.images.names import as_key, stem
from shardwright.converters.path_splits import split_of


class NameIndex:
    """A cell may hold an image's path, the end of it, or more than it, with or without the extension."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys

    @functools.cached_property
    def _images(self) -> dict[str, int | None]:
        """The image for each way to name one; None where several have that name."""
        images: dict[str, int | None] = {}

        def add(path: str, image: int) -> None:
            for form in {path, stem(path)}:
                images[form] = image if images.get(form, image) == image else None

        for image, key in enumerate(self.keys):
            add(key.rpartition("/")[2], image)
        for image, key in enumerate(self.keys):
            # Only a name that several folders have needs more of its path.
            if images[stem(key.rpartition("/")[2])] is None:
                path = key
                while "/" in path:
                    add(path, image)
                    path = path.partition("/")[2]
        images.update((key, image) for image, key in enumerate(self.keys) if key in images)
        return images

    def knows(self, name: str) -> bool:
        """Whether any image has this name, or several."""
        return name in self._images

    def find(self, cell: str | None, table: str = "") -> int | None:
        """`table` is the path of the cell's file. It decides between train/1.jpg and test/1.jpg, if it can."""
        path = as_key(cell or "").strip().replace("\\", "/")
        end = path
        while end not in self._images and "/" in end:
            end = end.partition("/")[2]
        if end not in self._images:
            return None
        image = self._images[end]
        if image is None:
            return self._near(end, table)
        return None if _in_other_splits(path, self.keys[image]) else image

    def _near(self, path: str, table: str) -> int | None:
        """The image in the table's own folder, or in the folder that the table is named after."""
        folder, _, name = table.rpartition("/")
        for guess in (name.rpartition(".")[0], split_of(name), folder.rpartition("/")[2]):
            for inside in ("", "images/"):
                image = self._images.get(f"{guess}/{inside}{path}")
                if image is not None:
                    return image
        return None


def _in_other_splits(path: str, key: str) -> bool:
    """Whether a cell says val/1.jpg, and the only 1.jpg lies in train/."""
    if "/" not in path or "/" not in key:
        return False
    splits = {split_of(each.rsplit("/", 2)[-2]) for each in (path, key)}
    return None not in splits and len({split[:3] for split in splits if split}) > 1
