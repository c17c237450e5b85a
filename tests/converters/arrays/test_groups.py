"""Whole groups and whole files as records."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import shardwright as sw
from support import advised, assert_same, column, convert, image_bytes, noise, put, stored, write_h5
from support.arrays import (
    answers,
    by_split,
    error_of,
    readings,
    stacked,
    strictly,
)


def test_a_group_for_each_record_in_natural_order():
    with h5py.File("a.h5", "w") as file:
        file["shared"] = [7, 8]
        for number in (1, 10, 2):
            group = file.create_group(f"cases/{number}")
            group.update(
                {
                    "x": np.full((number, 2), number, np.float32),
                    "meta/name": f"n{number}",
                    "link": h5py.SoftLink("/shared"),
                }
            )
            group["photo"] = np.frombuffer(image_bytes(noise(4, 4, seed=number)), np.uint8)
            group.attrs["label"] = number % 2
        file["cases/2/extra"] = 1.5
    data = stored(sw.HDF5("a.h5", per_group="cases/*"))
    assert column(data, "key") == ["cases/1", "cases/2", "cases/10"]
    assert column(data, "meta/name") == ["n1", "n2", "n10"]
    assert column(data, "attrs/label") == [1, 0, 0]
    assert column(data, "extra") == [None, 1.5, None]
    assert column(data, "link") == [[7, 8]] * 3
    assert_same(data[2]["x"], np.full((10, 2), 10, np.float32))
    assert_same(data[1]["photo"], noise(4, 4, seed=2)[..., None])
    assert list(stored(sw.HDF5("a.h5", per_group="cases/*", features=["y=x"]), "few").schema) == ["y", "key"]
    with pytest.raises(sw.UsageError, match="no group matches 'case/"):
        convert(sw.HDF5("a.h5", per_group="case/*"), "none")


def test_sibling_groups_of_equal_length_are_a_question():
    write_h5("a.h5", **{f"case_{n}/{name}": noise(5, 2, seed=n) for n in range(5) for name in "xy"})
    data, rows, features = readings("a.h5")
    assert column(data, "key") == [f"case_{n}" for n in range(5)]
    assert_same(data[2]["y"], noise(5, 2, seed=2))
    assert (len(rows), len(features.schema)) == (25, 10)


@pytest.mark.parametrize("second", [10, 7])
def test_numbered_arrays_may_be_stretches_of_one(second):
    arrays = [noise(10, 3, 50), noise(second, 3, 50, seed=1)]
    write_h5("a.h5", **{"data/bucket1": arrays[0], "data/bucket2": arrays[1]})
    _, rows, _ = readings("a.h5")
    assert_same(stacked(rows, "data"), np.vstack(arrays))
    assert not rows.schema["key"].groups


def test_two_volumes_may_be_a_record_each():
    write_h5("a.h5", case25=noise(64, 64, 60), case26=noise(64, 64, 60, seed=1))
    assert_same(readings("a.h5")[0][1]["data"], noise(64, 64, 60, seed=1))


def test_episodes_are_groups_and_robomimic_s_lists_are_their_splits():
    demos = {f"data/demo_{n}/actions": np.full((2, 3), n) for n in range(3)}
    write_h5("a.h5", **demos, **{"mask/train": [b"demo_0", b"demo_2"], "mask/valid": [b"demo_1"]})
    out = strictly("a.h5", "--per-group", "data/*", "--axis", "0")
    assert sw.open(out, "train").schema["key"].groups
    assert by_split(out, "key") == {"train": ["data/demo_0"] * 2 + ["data/demo_2"] * 2, "valid": ["data/demo_1"] * 2}
    assert by_split(strictly("a.h5", "--per-group", "data/*"), "key")["valid"] == ["data/demo_1"]


def test_episodes_of_one_name_in_two_files_stay_apart():
    for name in "ab":
        write_h5(f"{name}.h5", **{"demo_0/x": [1]})
    assert column(stored(sw.HDF5("*.h5", per_group="*", axis=0)), "key") == ["a.h5/demo_0", "b.h5/demo_0"]


def test_files_that_are_named_like_episodes_are_groups():
    for number in range(2):
        write_h5(f"episode_{number}.hdf5", action=noise(2, 7), qpos=noise(2, 7))
    data = stored(sw.HDF5("*.hdf5"))
    assert data.schema["key"].groups
    assert column(data, "key") == ["episode_0.hdf5"] * 2 + ["episode_1.hdf5"] * 2


def test_episodes_of_unequal_length_stop_and_each_advice_keeps_what_it_says():
    episodes = [noise(length, 7, seed=length) for length in (4, 9, 6)]
    write_h5("a.h5", **{f"data/demo_{n}/actions": x for n, x in enumerate(episodes)}, **{"mask/train": [b"demo_0"]})
    whole, steps, one = readings("a.h5")
    for record, episode in zip(whole, episodes, strict=True):
        assert_same(record["actions"], episode)
    assert_same(stacked(steps, "actions"), np.vstack(episodes))
    assert column(steps, "key") == ["data/demo_0"] * 4 + ["data/demo_1"] * 9 + ["data/demo_2"] * 6
    assert_same(stacked(one, "data/demo_1/actions"), episodes[1])


def test_groups_of_classes_join_their_rows_and_the_key_becomes_the_label():
    write_h5("a.h5", **{"cat/images": noise(5, 4, 6), "dog/images": noise(3, 4, 6)})
    data = sw.open(answers("a.h5")["each holds the rows of one class"])
    assert (data.schema["key"].classes, column(data, "key")) == (("cat", "dog"), [0] * 5 + [1] * 3)


@pytest.mark.parametrize("names", [[f"clip_{n}" for n in range(4)], list("abcdefghijkl")], ids=["numbered", "named"])
def test_a_dataset_for_each_sample(names):
    write_h5("a.h5", **{name: noise(3 + n, 5) for n, name in enumerate(names)})
    data = readings("a.h5")[0]
    assert column(data, "key") == names
    assert_same(data[3]["data"], noise(6, 5))


def test_datasets_of_one_name_in_two_groups_are_paired():
    images = {f"images/{n}": noise(9, 8, 3, seed=n) for n in range(5)}
    write_h5("a.h5", **images, **{f"masks/{n}": noise(9, 8, seed=n) for n in range(5)})
    data = readings("a.h5")[0]
    assert len(data) == 5
    assert_same(data[4]["images"], images["images/4"])
    assert_same(data[4]["masks"], noise(9, 8, seed=4))


def write_events():
    with h5py.File("a.h5", "w") as file:
        file.attrs["site"] = "north"
        for event in range(2):
            file[f"{event}/depth"] = 10 + event
            file[str(event)].attrs.update(size=event + 0.5, id=event)
            for patch in range(2):
                file[f"{event}/p{patch}/x"] = [event, patch]
                file[f"{event}/p{patch}"].attrs["id"] = patch


def test_a_record_has_the_attributes_of_its_parents_and_what_lies_beside_it_is_listed():
    write_events()
    result = convert(sw.HDF5("a.h5", per_group="*/*"))
    record = sw.open("out")[2]
    assert record.keys() == {"x", "key", "attrs/id", "attrs/size", "parent/attrs/id"}
    assert (record["attrs/id"], record["parent/attrs/id"], record["attrs/size"]) == (0, 1, 1.5)
    assert "Left out 0/depth, 1/depth: it is in nothing that '*/*' matches." in result.notes


def test_a_parent_s_dataset_and_the_root_s_attribute_can_be_chosen():
    write_events()
    data = stored(sw.HDF5("a.h5", per_group="*/*", features=["depth=../depth", "site=attrs/site"]))
    assert data[3] == {"depth": 11, "site": "north", "key": "1/p1"}


def test_parents_attributes_do_not_block_an_append_to_a_dataset_without_them():
    write_events()
    convert(sw.HDF5("a.h5", per_group="*/*", features=["x", "attrs/id"]))
    convert(sw.HDF5("a.h5", per_group="*/*"), append=True, again=True)
    assert column(sw.open("out"), "attrs/id") == [0, 1] * 4


@pytest.mark.parametrize("options", [{"per_group": "*"}, {"per_file": True}], ids=str)
def test_a_whole_record_past_the_limit_is_refused_before_it_is_read(options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("g/x", (40, 10**9), np.uint8, chunks=(1, 1 << 20))
    with pytest.raises(sw.DataError, match=r"a\.h5.* 40\.0 GB, over the limit"):
        convert(sw.HDF5("a.h5", **options))


def test_each_file_is_a_record_with_its_path_as_key_and_a_damaged_one_is_a_bad_record():
    for number in range(20):
        Path(f"in/{number % 2}").mkdir(parents=True, exist_ok=True)
        write_h5(f"in/{number % 2}/{number}.h5", x=np.full(1 + number, number))
    put("in/1/5.h5", Path("in/1/5.h5").read_bytes()[:900])
    message = error_of("in/*/*.h5", "--per-file")
    assert "in/1/5.h5: it cannot be opened" in message
    out = strictly("in/*/*.h5", "--per-file", *advised(message, "--skip-bad"))
    numbers = [*range(0, 20, 2), 1, 3, *range(7, 20, 2)]
    assert column(sw.open(out), "key") == [f"{n % 2}/{n}.h5" for n in numbers]
    assert column(sw.open(out), "x") == [[n] * (1 + n) for n in numbers]
    assert sw.validate(out, against_source=True).ok


def test_a_file_of_single_values_is_a_record():
    write_h5("a.h5", x=1.5)
    assert list(stored(sw.HDF5("a.h5"))) == [{"x": 1.5, "key": "a.h5"}]


def test_groups_of_single_values_are_records():
    write_h5("a.h5", **{f"s{n}/jpeg": np.void(image_bytes(noise(4, 4, seed=n))) for n in range(3)})
    assert_same(stored(sw.HDF5("a.h5"))[2]["jpeg"], noise(4, 4, seed=2)[..., None])


def test_groups_that_are_left_out_beside_a_list_of_their_ids_are_named():
    write_h5("a.h5", ids=np.arange(40), **{f"s{n}/x": noise(1 + n) for n in range(39)})
    assert len(readings("a.h5")[0]) == 39


@pytest.mark.parametrize("dogs", [3, 5])
def test_a_dataset_for_each_class(dogs):
    write_h5("a.h5", cat=noise(5, 4, 6), dog=noise(dogs, 4, 6))
    data = readings("a.h5")[1]
    assert column(data, "key") == ["cat"] * 5 + ["dog"] * dogs
    assert_same(stacked(data, "data"), np.vstack([noise(5, 4, 6), noise(dogs, 4, 6)]))


def test_splits_and_windows_keep_episodes_whole():
    write_h5("a.h5", **{f"data/demo_{n}/episode": np.full(6, n) for n in range(10)})
    out = strictly("a.h5", "--per-group", "data/*", "--axis", "0", "--windows", "4", "--splits", "train=0.7,val=0.3")
    windows = by_split(out, "episode")
    assert all(len(set(window)) == 1 for own in windows.values() for window in own)
    assert set(np.ravel(windows["train"])).isdisjoint(np.ravel(windows["val"]))
    assert sum(map(len, windows.values())) == 30
