import os

import pytest

import shardwright as sw
from shardwright import storage
from shardwright.errors import option
from shardwright.storage.paths import natural_key, parse_size
from support import put


@pytest.mark.parametrize(("size", "count"), [(7, 7), ("128MB", 128_000_000), ("1.5 k", 1500), ("2GiB", 2**31)])
def test_a_size_takes_decimal_and_binary_units(size, count):
    assert parse_size(size, option("shard_size")) == count


@pytest.mark.parametrize("size", ["", "big", 0, "-1MB"])
def test_a_bad_size_names_the_caller_s_option(size):
    with pytest.raises(sw.UsageError, match="shard_size= is a size"):
        parse_size(size, option("shard_size"))


def test_numbers_in_names_sort_by_value():
    names = ["a01", "a1", "a2", "a10", "a10b9", "a10b10", "b"]
    assert sorted(set(names), key=natural_key) == names


def test_a_walk_follows_links_but_not_back_up_the_tree():
    put("in/a/x", "")
    put("elsewhere/y", "")
    os.symlink(os.path.abspath("elsewhere"), "in/b")
    os.symlink(os.path.abspath("in"), "in/a/up")
    assert sorted(storage.walk(storage.locate("in"))) == ["a/x", "b/y"]
