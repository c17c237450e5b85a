"""Give each image of a folder its labels and its split.

The evidence is weighed in this order: the user's options, the tables of labels, the folders' names, and the files that
lie beside the images. What is left in doubt becomes a warning, unless an option has settled it.
"""

import os
from collections.abc import Sequence

from shardwright.converters import label_table, path_splits
from shardwright.converters.folders import classes, doubts, paired, split_folders, with_table
from shardwright.converters.folders.classes import ClassFolders
from shardwright.converters.folders.companions import Companions
from shardwright.converters.folders.reading import ClassOptions, Reading, declared_classes
from shardwright.converters.folders.split_folders import SplitFolders
from shardwright.converters.folders.tree import Folder, Tree, patterns, shown
from shardwright.converters.images.records import LABEL, Labels, Names
from shardwright.converters.images.search import Found
from shardwright.converters.label_table import TableLabels
from shardwright.converters.label_table.name_index import NameIndex
from shardwright.converters.own_splits import SPLIT_WORDS, pooled_warning
from shardwright.converters.path_splits import Splits
from shardwright.converters.source import Context
from shardwright.errors import DataError, UsageError, counted, listing, option

_MOST_SPELLED = 4


class FolderReader:
    """Makes one `Reading`."""

    def __init__(self, found: Found, tree: Tree, options: ClassOptions, context: Context) -> None:
        self._root = found.root
        self._tree = tree
        self._options = options
        self._context = context
        self._declared = declared_classes(context)
        self._names = NameIndex(tree.keys)
        self._companions = Companions(found, tree.keys, self._names)
        self._reading = Reading(left_out=self._companions.other_data())

    def read(self) -> Reading:
        reading, table = self._reading, None
        if self._options.table:
            table = label_table.read(self._options.table, self._names, self._context)
        elif not self._options.levels and not self._are_declared(self._tree.children(())):
            reading.warnings += paired.about_folders(self._root, self._tree)
        folders = self._split_folders(table)
        branches = [*folders.splits, *folders.others] or [()]
        found = classes.find(self._tree, _in_order(branches, folders), self._options.levels, self._declared)
        values = self._values(found)
        if table is None or not table.labels:
            reading.labels[LABEL] = Labels(values)
            self._check_classes(found, folders, values, has_table=table is not None)
        if table is not None:
            unlisted = with_table.take(reading, table, self._tree, folders, values, self._options)
            keys = {index: self._tree.keys[index] for index in unlisted}
            with_table.settle_mismatch(reading, table, self._root, keys, self._options, self._context)
        if self._context.own_splits is not False:
            reading.splits = self._splits(folders, found, table)
        return reading

    def _are_declared(self, folders: Sequence[Folder]) -> bool:
        return bool(folders) and all(folder[-1] in self._declared for folder in folders)

    def _split_folders(self, table: TableLabels | None) -> SplitFolders:
        """The folders that are taken for splits, and so not for classes, even if the splits are to be pooled."""
        folders, own_splits = split_folders.find(self._tree), self._context.own_splits
        if not folders.splits or folders.level in self._options.levels or self._are_declared(list(folders.splits)):
            return SplitFolders()
        if not folders.is_sure and not own_splits:
            if own_splits is None and not self._options.are_given:
                self._reading.warnings.append(pooled_warning("folders", set(folders.splits.values()) & {*SPLIT_WORDS}))
            return SplitFolders()
        may_pool = not folders.is_plain and not own_splits
        if table is not None and may_pool and not with_table.unlisted_splits(self._tree, table, folders):
            return SplitFolders()  # With a table, no folder was ever a class, so pooling them may be meant.
        if folders.others and own_splits is not False:
            raise DataError(
                f"{listing(list(map(shown, folders.splits)), 3)} and {listing(list(map(shown, folders.others)))} lie "
                f"side by side, and not all are named like splits. Pass {option('exclude', patterns(folders.others))} "
                f"to take the splits alone, {option('own_splits', False)} to pool them all, or "
                f"{option('class_level', folders.level)} if all are classes."
            )
        return folders

    def _values(self, found: ClassFolders) -> list[Names | None]:
        if self._options.from_name:
            names = list(map(classes.in_file_name, self._tree.keys))
        else:
            names = list(map(found.names.get, self._tree.folder_of))
        if not any(names) and (self._options.from_name or any(self._options.levels)):
            given = option("class_from_name", True) if self._options.from_name else option("class_level")
            raise UsageError(f"{given} finds no class in paths such as {self._tree.keys[0]}.")
        shared: dict[str | None, Names] = {name: (name,) for name in set(names) if name is not None}
        return list(map(shared.get, names))

    def _check_classes(
        self, found: ClassFolders, folders: SplitFolders, values: Sequence[Names | None], *, has_table: bool
    ) -> None:
        reading, tree = self._reading, self._tree
        branch_of = list(map(found.branch_of.get, tree.folder_of))
        labelled = {branch for branch, value in zip(branch_of, values, strict=True) if value}
        strays = [index for index, value in enumerate(values) if not value and branch_of[index] in labelled]
        if self._options.from_name:
            reading.causes.update(dict.fromkeys(strays, "its name is not a class and a number"))
        else:
            self._set_aside(strays, "beside the class folders", option("class_level", 0) + " for no classes")
            reading.notes += found.notes
        if labelled and (unlabelled := [shown(branch) for branch in found.bases if branch not in labelled]):
            reading.notes.append(f"The images of {listing(unlabelled)} have no classes, so they have no label.")
        is_declared = bool(found.names) and self._declared.issuperset(found.names.values())
        if not (self._options.levels or self._options.from_name or is_declared or reading.warnings):
            reading.warnings += doubts.about_folders(tree, found, folders.splits)
            reading.warnings += paired.about_files(self._root, tree, found.level())
            if not has_table:
                self._look_for_labels(found, values)

    def _look_for_labels(self, found: ClassFolders, values: Sequence[Names | None]) -> None:
        """Warn if images have no real class, while a file beside them or their own names seem to give one."""
        reading = self._reading
        if doubts.are_mere_parts(found):
            unlabelled, level = [True] * len(values), 0
        else:
            unlabelled = [not value and index not in reading.causes for index, value in enumerate(values)]
            level = found.level()
        if not any(unlabelled):
            return
        doubt = self._companions.label_doubt(unlabelled, level)
        if not doubt and not found.names and not reading.warnings:
            doubt = doubts.about_file_names(self._tree.keys)
        if doubt:
            reading.warnings.append(doubt)

    def _set_aside(self, strays: Sequence[int], where: str, alternative: str) -> None:
        """Images that lie where none should are bad records, if the user allows that many."""
        self._reading.causes.update(dict.fromkeys(strays, f"it lies {where}"))
        if len(strays) <= self._context.budget(len(self._tree.keys)):
            return
        keys = [self._tree.keys[index] for index in strays]
        globs = keys
        if len(keys) > _MOST_SPELLED:
            globs = sorted({os.path.join(os.path.dirname(key), "*" + os.path.splitext(key)[1]) for key in keys})
        raise DataError(
            f"Found {counted(len(keys), 'image')} {where}: {listing(keys, 3)}. Move such files, or pass "
            f"{option('exclude', globs)} to leave them out, or {alternative}."
        )

    def _splits(self, folders: SplitFolders, found: ClassFolders, table: TableLabels | None) -> Splits | None:
        in_table = table.splits if table else None
        if in_table is not None and self._context.own_splits:
            return self._complete(in_table, folders)
        if not folders.splits:
            return self._other_splits(found, table)
        splits = [folders.splits.get(folder[: folders.level]) for folder in self._tree.folder_of]
        outside = [index for index, split in enumerate(splits) if split is None and index not in self._reading.unwanted]
        self._set_aside(outside, "outside the split folders", option("own_splits", False) + " to pool the splits")
        if self._context.own_splits is None:
            self._reading.warnings += doubts.about_splits(folders.splits, found, splits, in_table)
        return splits

    def _other_splits(self, found: ClassFolders, table: TableLabels | None) -> Splits | None:
        """Splits that are taken only on request: those of a table, of inner folders, of file names or of lists."""
        splits = table.splits if table else None
        what = "table's rows"
        if splits is None:
            splits, what = self._in_paths(found if table is None or not table.labels else None), "paths"
        if not path_splits.are_several(splits) and (listed := self._companions.listed_splits()):
            splits, what = listed[1], f"lists {listing(listed[0], 3)}"
        if self._context.own_splits:
            return self._complete(splits, SplitFolders())
        if path_splits.are_several(splits):
            self._reading.warnings.append(pooled_warning(what, filter(None, splits)))
        return None

    def _in_paths(self, found: ClassFolders | None) -> Splits:
        """A class that is named like a split does not count as one."""
        names = {name for joined in (found.names.values() if found else ()) for name in joined.split("/")}
        return path_splits.named_by(self._tree.keys, ignored=names)

    def _complete(self, splits: Splits, folders: SplitFolders) -> Splits:
        """`splits`, in which every image that is wanted must have one. Its folder's will do."""
        reading, tree = self._reading, self._tree
        splits = [own or folders.splits.get(f[: folders.level]) for own, f in zip(splits, tree.folder_of, strict=True)]
        spared = reading.unwanted | reading.causes.keys()
        lacking = [index for index, split in enumerate(splits) if split is None and index not in spared]
        if not lacking:
            return splits
        examples = listing([tree.keys[index] for index in lacking], 3)
        title = f"{option('own_splits', True)} finds no split for {examples}."
        if not any(splits):
            raise DataError(f"{title} Name the split with {option('split')}, or make some with {option('splits')}.")
        if not self._options.matched_only:
            raise DataError(f"{title} Pass {option('matched_only', True)} to leave out such images.")
        reading.unwanted.update(lacking)
        reading.notes.append(f"Left out {counted(len(lacking), 'image')} with no split: {examples}.")
        return splits


def _in_order(branches: Sequence[Folder], folders: SplitFolders) -> list[Folder]:
    """Training comes first, so that its spelling of the classes is the one that is kept."""
    return sorted(branches, key=lambda branch: not folders.splits.get(branch, "").startswith("train"))
