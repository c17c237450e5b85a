"""Fits are exact, repeatable, and kept in a cache that is never trusted."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers.transforms import fits, id_tables
from support import assert_same, flip_bit, from_dicts, put


def vocabulary(**options):
    reader = sw.Reader("out", batch_size=1, training=True, transforms=T.Vocabulary("x", **options))
    return reader.preprocessing.vocabulary("x")[2:]


def cached():
    return list(Path("cache").rglob("*.fit"))


@pytest.mark.parametrize("kind", [int, str])
def test_counts_are_exact_over_many_runs_and_merges(monkeypatch, kind):
    monkeypatch.setattr(fits, "_RUN_BYTES", 2000)
    monkeypatch.setattr(id_tables, "_FEWEST_TO_MERGE", 4)
    rows = [list(map(kind, row)) for row in np.random.default_rng(0).zipf(1.3, (300, 10)).tolist()]
    from_dicts([{"x": row} for row in rows], shards=3)
    counts = Counter(value for row in rows for value in row)
    assert vocabulary() == sorted(counts, key=lambda value: (-counts[value], value))


def test_moments_are_of_every_record_and_the_same_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(fits, "_RUN_BYTES", 2000)
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", "0")
    values = np.random.default_rng(0).lognormal(0, 3, (500, 6)) + 1e9
    values[:, 0], values[:100, 1] = 0.1, np.nan
    from_dicts([{"x": x} for x in values], shards=3)
    found = []
    for cores in (1, 5):
        monkeypatch.setattr(fits, "available_cores", lambda cores=cores: cores)
        found.append(
            fits.FittedRecords(sw.Reader("out", batch_size=1, training=True)._mix, "train[:400]").measure("x", 0)
        )
    assert found[0] == found[1]
    mean, std = found[0]
    assert (mean[0], std[0]) == (0.1, 0)
    np.testing.assert_allclose(mean[1:], np.nanmean(values[:400, 1:], 0), 1e-14)
    np.testing.assert_allclose(std[1:], np.nanstd(values[:400, 1:], 0), 1e-8)
    assert not any(path.read_bytes() for path in cached())


def test_times_of_a_mix_are_measured_in_its_unit():
    from_dicts([{"x": np.datetime64(2, "s")}, {"x": np.datetime64("NaT", "s")}])
    from_dicts([{"x": np.datetime64(4000, "ms")}], "other")
    reader = sw.Reader({"out": 2, "other": 1}, batch_size=9, training=True, transforms=T.Standardize(features="x"))
    assert_same(np.unique(next(reader.numpy())["x"])[1:], np.float32([-1, 1]))


@pytest.mark.parametrize("limit", ["MOST_VALUES", "MOST_BYTES"])
def test_too_many_values_are_refused_with_a_way_out(monkeypatch, limit):
    from_dicts([{"x": number} for number in range(100)])
    monkeypatch.setattr(id_tables, limit, 90)
    with pytest.raises(sw.DataError, match=r"counts up to .* 'x' has more. Fit it on a slice"):
        vocabulary()
    assert vocabulary(split="train[:10%]") == list(range(10))


def test_a_cached_fit_spares_the_read_and_a_stale_or_damaged_one_is_made_again(monkeypatch):
    from_dicts([{"x": word} for word in "abb"])
    assert vocabulary() == ["b", "a"]
    (path,) = cached()
    sound = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(fits, "read_blocks", None)
        assert vocabulary() == ["b", "a"]
    assert vocabulary(min_count=2) == ["b"]
    (other,) = set(cached()) - {path}
    for damage in (
        path.unlink,
        lambda: flip_bit(path, sound.rindex(b"ba")),
        lambda: put(path, sound[:-9]),
        lambda: put(path, other.read_bytes()),
    ):
        damage()
        assert (vocabulary(), path.read_bytes()) == (["b", "a"], sound)
    from_dicts([{"x": word} for word in "aab"], overwrite=True)
    assert vocabulary() == ["a", "b"]


def test_a_fit_needs_no_cache(monkeypatch):
    from_dicts([{"x": "a"}])
    monkeypatch.setenv("SHARDWRIGHT_CACHE", put("a file", "") + "/cache")
    assert vocabulary() == ["a"]


def test_a_damaged_training_record_stops_the_fit():
    from_dicts([{"x": "a"}, {"x": "b"}])
    flip_bit(next(Path("out").glob("*.tfrecord")), -6)
    with pytest.raises(sw.DataError, match="record 1"):
        vocabulary()


def test_a_delete_clears_the_cache_of_vocabularies_and_an_evaluation_then_asks():
    from_dicts([{"x": "alice"}, {"x": "bob"}])
    assert vocabulary() == ["alice", "bob"]
    sw.delete("out", where={"x": ["alice"]}, quiet=True)
    assert not cached()
    assert vocabulary() == ["bob"]
    with pytest.raises(sw.AmbiguityError, match="deleted from"):
        sw.Reader("out", batch_size=1, training=False, transforms=T.Vocabulary("x"))
