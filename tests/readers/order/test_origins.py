"""`records_at` names the very records that a batch holds."""

import pytest

import shardwright as sw
from support import from_dicts
from support.reading import first


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("origins")
    for name, start in (("a", 0), ("b", 1000)):
        records = [{"id": start + n, "key": f"{name}{n}.wav", "x": [1] * (n % 9)} for n in range(200)]
        from_dicts(records, folder / name, shards=3, splits={"train": 0.7, "val": 0.3})
    return folder


@pytest.mark.parametrize(
    ("path", "split", "options", "step"),
    [
        ("a", "train", {"training": True}, 10**9),
        ("a", "train[50%:]+val[3:]", {"training": True}, 7),
        ("a", "val", {"training": False, "pad": True, "indices": [9, 2, 2, 30, 7, 1, 0, 4, 5, 6]}, 1),
        ("a", "all", {"training": False, "buckets": {"x": 3}}, 20),
        ({"b": {4: 1}, "a": 1}, "all", {"training": True}, 3),
        ({"b": {4: 1}, "a": 1}, "all", {"training": True, "buckets": {"x": 3}}, 4711),
    ],
)
@pytest.mark.parametrize("worker", [(0, 1), (1, 2)])
def test_each_row_is_found_again_with_open(folder, path, split, options, step, worker):
    path = {folder / name: own for name, own in path.items()} if isinstance(path, dict) else folder / path
    reader = sw.Reader(path, split, batch_size=8, features=["id", "x"], **options)
    (batch,), rows = first(reader.numpy(start_step=step, worker=worker), 1), reader.records_at(step, worker=worker)
    records = [sw.open(row.dataset, row.split)[row.index] for row in rows]
    assert [record["id"] for record in records] == batch["id"][batch.get("_mask", slice(None))].tolist()
    assert [row.key for row in rows] == [record["key"] for record in records]


def test_without_a_key_and_past_the_end():
    from_dicts([{"id": n} for n in range(3)])
    reader = sw.Reader("out", batch_size=2, training=False)
    assert [row[1:] for row in reader.records_at(1)] == [("train", 2, None)]
    with pytest.raises(sw.UsageError, match="2 steps"):
        reader.records_at(2)
    with pytest.raises(sw.UsageError, match="from 0 up"):
        reader.records_at(-1)
