"""Find the second copy that many archives hold of themselves, as in flowers/daisy beside flowers/flowers/daisy."""

from collections.abc import Collection, Sequence

from shardwright.converters.folders.tree import Folder, Tree
from shardwright.converters.images.records import Listing
from shardwright.converters.own_splits import split_in
from shardwright.storage import read

_COMPARED_FILES = 32


def find(tree: Tree, files: Listing, declared: Collection[str]) -> Folder | None:
    """A folder that has the paths of all the images outside it, and in a sample their bytes too."""
    top = tree.chain(())
    for folder in tree.children(top):
        if tree.total[folder] * 2 != tree.total[top] or folder[-1] in declared:
            continue
        siblings = [other for other in tree.children(top) if other != folder]
        inner = tree.chain(folder)
        outer = tree.chain(siblings[0]) if len(siblings) == 1 else top
        are_splits = len(siblings) == 1 and split_in(folder[-1]) is not None
        if len(inner) > len(outer) and tree.children(inner) and not are_splits:
            copies = [index for index, own in enumerate(tree.folder_of) if own[: len(folder)] == folder]
            originals = [index for index, own in enumerate(tree.folder_of) if own[: len(folder)] != folder]
            if _paths(tree, copies, inner) == _paths(tree, originals, outer) and _are_equal(files, copies, originals):
                return folder
    return None


def _paths(tree: Tree, indexes: Sequence[int], base: Folder) -> list[str]:
    return [tree.keys[index].split("/", len(base))[-1] for index in indexes]


def _are_equal(files: Listing, copies: Sequence[int], originals: Sequence[int]) -> bool:
    step = len(copies) // _COMPARED_FILES + 1
    pairs = zip(copies[::step], originals[::step], strict=True)
    return all(read(files.url(copy)) == read(files.url(original)) for copy, original in pairs)
