"""A dataset that joins a mix later must fit what the datasets of step 0 have settled."""

import numpy as np
import pytest

import shardwright as sw
from support import from_dicts
from support.reading import assert_same_batches, first


def joined(**options):
    return sw.Reader({"old": 1, "new": {3: 1}}, batch_size=4, training=True, **options)


def test_longer_records_are_refused_until_they_are_given_room_or_cut():
    from_dicts([{"x": np.ones(length)} for length in (1, 2, 3, 4)], "old")
    from_dicts([{"x": np.ones(length)} for length in (5, 9)], "new")
    with pytest.raises(sw.UsageError, match=r"pad_to=\{'x': 9\}"):
        joined()
    assert first(joined(pad_to={"x": 9}).numpy(), 4)[3]["x__length"].max() == 9
    assert first(joined(transforms=sw.transforms.Truncate(4)).numpy(), 4)[3]["x"].shape == (4, 4)
    with pytest.raises(sw.UsageError, match="more than pad_to allows"):
        joined(pad_to={"x": 6}).numpy()
    with pytest.raises(sw.UsageError, match="longer than the largest bucket, 4, in 2 records of"):
        joined(buckets={"x": 2})


def test_fitted_values_are_those_of_step_0():
    from_dicts([{"x": float(x)} for x in range(8)], "old")
    from_dicts([{"x": 1000.0 + x} for x in range(8)], "new")
    steps = sw.transforms.Standardize(features="x")
    found = first(joined(transforms=steps).numpy(), 4)
    assert_same_batches(found[:3], first(sw.Reader("old", batch_size=4, training=True, transforms=steps).numpy(), 3))
    assert found[3]["x"].max() > 400


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ([1, 2], [1, None], "has gaps in 'x'"),
        ([1, 2], [1.5, 2.5], "disagree"),
        ([np.datetime64(1, "s")], [np.datetime64(1, "ms")], "different units"),
    ],
)
def test_another_form_is_refused(old, new, message):
    from_dicts([{"id": 1, "x": x} for x in old], "old")
    from_dicts([{"id": 2, "x": x} for x in new], "new")
    with pytest.raises(sw.DataError, match=message):
        joined()
    assert first(joined(features=["id"]).numpy(), 4)[3]["id"].tolist() == [1, 2, 1, 2]


@pytest.mark.slow
def test_images_of_another_size_need_a_resize():
    for name, side in (("old", 8), ("new", 12)):
        schema = {"image": sw.Feature("uint8", (side, side, 3), kind="image", encoding="image")}
        from_dicts([{"image": np.full((side, side, 3), side, np.uint8)}] * 2, name, schema=schema)
    with pytest.raises(sw.UsageError, match="resize or crop"):
        joined()
    found = first(joined(transforms=sw.transforms.Resize(4)).numpy(), 4)[3]["image"]
    assert found.shape == (4, 4, 4, 3) and found[:, 0, 0, 0].tolist() == [8, 12, 8, 12]
