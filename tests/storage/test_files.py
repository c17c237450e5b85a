"""A walk gives each file once, whatever links there are."""

import os

import pytest

from shardwright import storage
from support import put


def walked(ignore=lambda path: False):
    skipped = []
    names = sorted(storage.walk(os.path.abspath("in"), ignore, skipped))
    return names, {item.name: item.same_as for item in skipped}


def test_a_file_goes_by_its_real_path():
    put("in/z/file", "x")
    os.symlink("z", "in/a")
    os.symlink("z/file", "in/b")
    assert walked() == (["z/file"], {"a": "z", "b": "z/file"})
    assert walked(lambda path: path == "z") == (["a/file"], {"b": "a/file"})


def test_a_folder_outside_is_walked_through_its_first_link():
    put("outside/sub/file", "x")
    os.mkdir("in")
    for name, target in {"b": "../outside", "a": "../outside/sub", "up": ".."}.items():
        os.symlink(target, f"in/{name}")
    assert walked() == (["a/file"], {"b/sub": "a", "up": None})


@pytest.mark.parametrize("target", ["../blob", "missing", "missing/file"])
def test_links_to_files_outside_or_to_nothing_are_all_given(target):
    put("blob", "x")
    os.mkdir("in")
    for name in "ab":
        os.symlink(target, f"in/{name}")
    assert walked() == (["a", "b"], {})
