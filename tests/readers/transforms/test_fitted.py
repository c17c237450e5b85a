"""Standardize is fitted on the training records, whichever are read."""

import numpy as np
import pytest

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers.transforms import fitted
from support import assert_same, batches, convert, from_dicts
from support.transforms import answers, answers_in


def test_standardize_scales_every_split_as_train_by_channel():
    rng = np.random.default_rng(0)
    train = np.int16(rng.normal([40, -900], [300, 7], (6, 3, 4, 5, 2)))
    times = 1_700_000_000 + np.arange(6)
    schema = sw.Schema({"ct": sw.Feature("int16", train.shape[1:], kind="volume")}, partial=True)
    for split, shift in (("train", 0), ("val", 100)):
        records = [{"ct": ct + shift, "mask": ct[..., 0], "t": t} for ct, t in zip(train, times, strict=True)]
        convert(sw.Records(records), split=split, schema=schema)
    transforms = [T.ChannelsFirst(), T.Standardize(), T.Standardize(features="t")]
    (batch,) = batches(sw.Reader("out", "val", batch_size=6, training=False, transforms=transforms).dataset())
    expected = (train + 100 - train.mean(axis=(0, 1, 2, 3))) / train.std(axis=(0, 1, 2, 3))
    np.testing.assert_allclose(np.moveaxis(batch["ct"], 1, -1), expected, atol=1e-4)
    np.testing.assert_allclose(batch["t"], (times - times.mean()) / times.std(), atol=1e-5)
    assert_same(batch["mask"], train[..., 0])
    with pytest.raises(sw.UsageError, match="scaled already"):
        sw.Reader("out", "val", batch_size=6, training=False, transforms=[T.Normalize(), T.Standardize()])


def evaluated(transforms, split=None, name="x", **options):
    reader = sw.Reader(
        "out", split, batch_size=len(sw.open("out", split)), training=False, transforms=transforms, **options
    )
    return batches(reader.dataset())[0][name]


def standardized(values, fitted_on, axis=0):
    spread = np.nanstd(fitted_on, axis)
    return (values - np.nanmean(fitted_on, axis)) / np.where(spread < 1e-12, 1, spread)


def test_standardize_scales_each_column_of_a_table_by_itself():
    rows = np.random.default_rng(0).normal([40, 5e4, 0.1], [10, 2e4, 0], (50, 3)).round(2)
    np.savetxt("a.csv", rows, "%.2f", ",", header="age,income,same", comments="")
    convert(sw.Table("a.csv", features={"x": "*"}))
    np.testing.assert_allclose(evaluated(T.Standardize(features="x")), standardized(rows, rows), atol=1e-5)


@pytest.mark.slow
def test_standardize_asks_whether_a_plane_has_columns():
    values = np.random.default_rng(0).normal([0, 100, 5], [1, 30, 2], (4, 10, 3))
    values[0, 0, 0] = np.nan
    from_dicts([{"x": x} for x in values])
    columns, whole = answers(T.Standardize()).values()
    np.testing.assert_allclose(evaluated(T.Standardize(), **columns), standardized(values, values, (0, 1)), atol=1e-5)
    np.testing.assert_allclose(evaluated(T.Standardize(), **whole), standardized(values, values, None), atol=1e-5)


def test_standardize_on_a_slice_asks_and_can_leave_out_what_is_held_out():
    values = np.float64([[i, i * i] for i in range(10)])
    from_dicts([{"x": x} for x in values])
    found = answers(T.Standardize(features="x"), split="train[:80%]")
    for meaning, fitted_on in [("you train on 'train[:80%]'", values[:8]), ("all of 'train' may count", values)]:
        np.testing.assert_allclose(evaluated(found[meaning], "train[80%:]"), standardized(values[8:], fitted_on), 1e-5)
    assert "all of 'train' may count" in answers(T.Standardize(features="x"), indices=[1, 2])


def test_standardize_asks_where_no_split_is_train():
    from_dicts([{"x": 1.0}, {"x": 3.0}], split="test")
    assert evaluated(answers(T.Standardize(features="x"))["you train on 'test'"]).tolist() == [-1, 1]
    with pytest.raises(sw.UsageError, match="tset"):
        sw.Reader("out", batch_size=1, training=True, transforms=T.Standardize(split="tset", features="x"))


def test_standardize_asks_after_a_function_only_if_that_touches_the_feature():
    def shifted(record, seed):
        return record | {"x": record["x"] + 1}

    from_dicts([{"x": 1.0, "y": 1.0}, {"x": 3.0, "y": 3.0}])
    assert evaluated([shifted, T.Standardize(features="y")], name="y").tolist() == [-1, 1]
    with pytest.raises(sw.AmbiguityError) as caught:
        evaluated([shifted, T.Standardize(features="x")])
    assert evaluated([shifted, next(iter(answers_in(caught.value).values()))]).tolist() == [0, 2]


@pytest.mark.slow
def test_a_large_split_is_sampled_from_end_to_end_and_a_mix_goes_by_its_shares(monkeypatch):
    monkeypatch.setattr(fitted, "_SAMPLE_BYTES", 20_000)
    from_dicts([{"x": np.float32([i, 0])} for i in range(4000)], shards=3)
    from_dicts([{"x": np.float32([0, 4])}], "other")
    np.testing.assert_allclose(evaluated(T.Standardize(features="x"))[[0, -1], 0], [-(3**0.5), 3**0.5], atol=0.04)
    mix = sw.Reader({"out": 3, "other": 1}, batch_size=8, training=True, transforms=T.Standardize(features="x"))
    np.testing.assert_allclose(np.unique(batches(mix.dataset(), 1)[0]["x"][:, 1]), [-(3**-0.5), 3**0.5], 1e-5)
