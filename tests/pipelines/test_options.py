"""The options of a conversion."""

import inspect
import re
from pathlib import Path

import pytest

import shardwright as sw
from shardwright.format.manifest import Manifest
from shardwright.pipelines.options import Options
from support import manifest, numbered


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"a": 0.5, "b": 0.4}}, "add up to 1"),
        ({"splits": {"a": 0.99, "b": 0.01}}, "'b' would be empty"),
        ({"split": "my-split"}, "letters, digits and underscores"),
        ({"split": "../x"}, "letters, digits and underscores"),
        ({"overwrite": True, "append": True}, "exclude each other"),
        ({"split_by": "id"}, "needs shares"),
        ({"shards": 0}, "from 1 to"),
        ({"shards": 10**6}, "from 1 to 100,000"),
        ({"shard_size": "big"}, "such as 128MB"),
        ({"skip_bad": -1}, "number of records"),
        ({"cast": {"idd": "int8"}}, "Did you mean 'id'"),
        ({"cast": {"id": "text"}}, "cannot be cast"),
        ({"workers": 0}, "from 1 up"),
    ],
)
def test_wrong_options_are_usage_errors(options, message):
    with pytest.raises(sw.UsageError, match=message):
        numbered(5, **options)
    assert not Path("out").exists()


def test_an_unknown_keyword_gets_the_nearest_one():
    with pytest.raises(sw.UsageError, match="Did you mean 'shuffle'"):
        numbered(5, shufle=True)


def test_each_keyword_is_documented():
    documented = re.findall(r"\w+", " ".join(re.findall(r"(?m)^    (\w[\w, ]*):", inspect.getdoc(sw.convert))))
    keywords = set(inspect.signature(sw.convert).parameters)
    assert {"splits", "workers"} <= keywords == {name for name in documented if not name.endswith("Error")}


def test_the_manifest_has_what_decides_the_bytes_and_gives_it_back():
    given = {"splits": "train=75%,val=25%", "shard_size": "1kB", "own_splits": False, "cast": ["id=int8"]}
    numbered(8, **given, shuffle=False, skip_bad=1)
    recorded = manifest()["writes"][0]["options"]
    assert recorded | {"decided": None} == {
        "splits": {"train": 0.75, "val": 0.25},
        "shard_size": 1000,
        "cast": {"id": "int8"},
        "own_splits": False,
        "seed": 0,
        "compression": "none",
        "decided": None,
    }
    assert Options.from_write(Manifest.load(str(Path("out").absolute())).writes[0]).to_json() == recorded
