"""The one listing of files."""

import os

import pytest

import shardwright as sw
from shardwright.converters.listing import list_files
from shardwright.storage.paths import as_urls
from support import put


@pytest.mark.parametrize(
    ("places", "root", "names"),
    [
        (["d"], "d", "a/2.csv a/10.csv b/1.txt"),
        (["d/a/*"], "d/a", "2.csv 10.csv"),
        (["d/**/*.csv", "d/a/2.csv"], "d", "a/2.csv a/10.csv"),
        (["d/b/1.txt", "d/a/_SUCCESS", "d/a/10.csv"], "d", "a/10.csv b/1.txt"),
        (["d/.hidden/3.csv"], "d/.hidden", "3.csv"),
        (["d/a/_SUCCESS"], "d/a", "_SUCCESS"),
    ],
)
def test_files_folders_and_globs_give_each_file_once_in_natural_order(places, root, names):
    for name in ("a/10.csv", "a/2.csv", "a/_SUCCESS", "a/._2.csv", "b/1.txt", "b/Thumbs.db", ".hidden/3.csv"):
        put(f"d/{name}", "x")
    found = list_files(as_urls(places))
    assert (found.root, found.names) == (os.path.abspath(root), names.split())


def test_a_place_with_no_file_is_an_error():
    put("a.csv", "x")
    with pytest.raises(sw.UsageError, match=r"b\.csv matches no file"):
        list_files(as_urls(["a.csv", "b.csv"]))
