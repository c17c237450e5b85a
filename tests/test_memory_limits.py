"""What keeps something for each record is refused before it reads any, if the machine cannot hold that."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright import cores, limits
from shardwright.pipelines.splits import feature_scan, seeded
from shardwright.readers import relay
from support import convert, ids, numbered, put

BILLION = 10**9
SPLITS = "train=0.9,val=0.1"


@pytest.fixture(autouse=True)
def ordinary_machine(monkeypatch):
    monkeypatch.setattr(cores, "available_memory", lambda *_: 8e9)


class Numbers(sw.Source):
    """Any number of records. To read more than a sample of them is an error."""

    kind = "numbers"

    def __init__(self, count):
        self.count = count

    def arguments(self):
        return {}

    def survey(self, context):
        features = {"shop": sw.Feature("int64"), "time": sw.Feature("int64"), "label": sw.Feature("int64")}
        return sw.Survey(features, self.count, 24 * self.count, part=NumbersPart, stamp=lambda: "")


class NumbersPart:
    def __init__(self, rows):
        self.rows = rows

    def blocks(self, only=None):
        assert self.rows.count <= 4096
        positions = self.rows.positions()
        yield sw.Block(positions, dict.fromkeys(["shop", "time", "label"], sw.Column.dense(positions)))

    def origin(self, position):
        return f"number {position}"


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        (Numbers(BILLION), {"splits": SPLITS, "split_by": "shop"}, "append=True.*split_column="),
        (Numbers(BILLION), {"splits": SPLITS, "stratify": "label"}, "append=True.*split_column="),
        (Numbers(BILLION), {"split_at": {"val": "5"}}, "append=True.*split_column="),
        (Numbers(BILLION), {"compression": "gzip"}, "shuffle=True or shuffle=False"),
        (Numbers(BILLION).windows(2), {}, "append=True"),
        (Numbers(BILLION).map(dict), {}, "append=True"),
    ],
)
def test_a_conversion_is_refused_with_its_limit_and_leaves_nothing(source, options, advice):
    with pytest.raises(sw.UsageError, match=rf"(?s)for 1,000,000,000\..*the limit is [\d,]+ records.*{advice}"):
        convert(source, **options)
    assert not Path("out").exists()


def test_the_limit_follows_the_machine(monkeypatch):
    monkeypatch.setattr(cores, "available_memory", lambda *_: 4200)
    assert convert(Numbers(100), "fits", splits=SPLITS, stratify="label", workers=1).records == 100
    with pytest.raises(sw.UsageError, match="the limit is 100 records"):
        convert(Numbers(101), splits=SPLITS, stratify="label", workers=1)


def test_a_list_of_files_is_refused(monkeypatch):
    for number in range(5):
        put(f"files/{number}.txt", "text")
    monkeypatch.setattr(cores, "available_memory", lambda *_: 1200)
    with pytest.raises(sw.UsageError, match="the limit is 4 files"):
        convert(sw.Files("files"), workers=1)


def claim_records(count):
    """A dataset whose manifest says that it has so many. Any read of it would fail."""
    records = [{"label": None if i == 1 else i % 2, "class": i % 2, "tokens": [1] * (1 + i)} for i in range(4)]
    convert(sw.Records(records), shards=1)
    manifest = json.loads(Path("out/manifest.json").read_text())
    manifest["shards"][0]["records"] = manifest["writes"][0]["records"] = count
    put("out/manifest.json", json.dumps(manifest))


@pytest.mark.parametrize(
    "options",
    [
        {"training": True, "features": ["class"], "balance": "class"},
        {"training": True, "features": ["tokens"], "buckets": {"tokens": 2}},
        {"training": True, "features": ["class"], "window": {"class": [0, 1]}},
        {"training": False, "inputs": "class", "targets": "label"},
    ],
)
def test_a_reader_that_lists_records_is_refused(options):
    claim_records(BILLION)
    with pytest.raises(sw.UsageError, match=r"(?s)for 1,000,000,000\..*the limit is [\d,]+ records.*a slice"):
        sw.Reader("out", batch_size=2, **options)


def test_a_list_too_long_for_a_graph_is_relayed_and_refused_for_a_service(monkeypatch):
    numbered(100)
    plan = sw.Reader("out", batch_size=2, training=True, indices=range(50))._plan
    assert not relay.needs_relay(plan)
    monkeypatch.setattr(limits, "GRAPH_BYTES", 300)
    assert relay.needs_relay(plan)
    with pytest.raises(sw.UsageError, match=r"For 50 that takes .* over TensorFlow's limit"):
        relay.own_paths(plan)


def test_a_column_of_splits_is_not_limited(monkeypatch):
    """Its tasks each meet other values first."""
    names = np.array(["val", "val", "test", "train", "train", "val", "train"] * 50)
    path = put("a.csv", "id,part\n" + "".join(f"{i},{name}\n" for i, name in enumerate(names)))
    monkeypatch.setattr(cores, "available_memory", lambda *_: 25 * len(names))
    monkeypatch.setattr(feature_scan, "_MOST_CHOICES_A_TASK", 30)
    convert(sw.Table(path), split_column="part", workers=1)
    for name in ("train", "val", "test"):
        assert ids("out", name) == np.flatnonzero(names == name).tolist()


def test_the_edges_of_many_shuffled_shards_are_found_without_holding_the_keys():
    count, step = 4_000_000, 1 << 16

    def keys():
        return (seeded.shuffle_keys(np.arange(start, min(count, start + step)), 0) for start in range(0, count, step))

    ranks = list(range(0, count, 1000))
    tracemalloc.start()
    found = seeded.find_keys_at_ranks(keys, ranks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * count
    assert found.tolist() == np.sort(np.concatenate(list(keys())))[ranks].tolist()
