"""Messages are built byte by byte here, so that they do not share the converter's field table."""

import pickle
import struct
from pathlib import Path

import lmdb
import numpy as np
import pytest

import shardwright as sw
from support import assert_same, cli, column, convert, image_bytes, noise, stored
from support.image_sets import answers, found, outcomes, said

PIXELS = noise(4, 5, 3)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def number(tag, value):
    return bytes([tag]) + varint(value)


def blob(tag, data):
    return number(tag, len(data)) + data


def datum(planes, label):
    head = b"".join(map(number, (0x08, 0x10, 0x18), planes.shape))
    if planes.dtype == np.uint8:
        return head + blob(0x22, planes.tobytes()) + number(0x28, label)
    return head + number(0x28, label) + b"".join(b"\x35" + struct.pack("<f", value) for value in planes.flat)


def tensor(dims, kind, body):
    return blob(0x0A, b"".join(number(0x08, size) for size in dims) + (number(0x10, kind) if kind else b"") + body)


def database(values, keys=None):
    with lmdb.open("db", map_size=1 << 24) as environment, environment.begin(write=True) as transaction:
        for index, value in enumerate(values):
            transaction.put(keys[index] if keys else b"%08d_name" % (3 * index), value)
    return "db"


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_bare_datums_ask_for_their_channel_order(dtype):
    database([datum(PIXELS.transpose(2, 0, 1).astype(dtype), -1)])
    bgr, rgb = answers("lmdb", "db")
    cli(*bgr)
    record = sw.open("out")[0]
    assert_same(record["image"], PIXELS[..., ::-1].astype(dtype))
    assert (record["label"], record["key"]) == (-1, "00000000_name")
    cli(*rgb)
    assert_same(sw.open("out")[0]["image"], PIXELS.astype(dtype))


@pytest.mark.parametrize(
    "value",
    [
        blob(0x22, image_bytes(PIXELS)) + number(0x28, 7) + number(0x38, 1),
        tensor([1], 4, blob(0x32, image_bytes(PIXELS))) + tensor([1], 2, blob(0x22, b"\x07")),
        tensor([4, 5, 3], 3, blob(0x2A, PIXELS[..., ::-1].tobytes())) + tensor([], 2, blob(0x22, b"\x07")),
    ],
    ids=["encoded datum", "encoded tensor", "raw tensor"],
)
def test_an_image_and_its_label(value):
    record = stored(sw.LMDB(database([value]), channel_order="bgr"))[0]
    assert_same(record["image"], PIXELS)
    assert_same(record["label"][()].astype(int), 7)


def test_tensor_types_and_names():
    values = [np.float32([1.5, 2]), np.float16([0.1]), np.float64([0.1]), np.int64([-(2**40)]), np.uint16([513])]
    database(
        [
            tensor([2], 0, blob(0x1A, values[0].tobytes()))
            + tensor([1], 12, blob(0x22, varint(int(values[1].view(np.uint16)[0]))))
            + tensor([1], 13, blob(0x4A, values[2].tobytes()))
            + tensor([1], 10, blob(0x52, varint(-(2**40))))
            + tensor([1], 8, blob(0x2A, values[4].tobytes()))
        ]
    )
    record = stored(sw.LMDB("db", names=list("abcde")))[0]
    for name, value in zip("abcde", values, strict=True):
        assert_same(record[name], value)


def test_many_entries_split_and_shuffle_and_a_bad_one_is_named():
    values = [datum(np.full((1, 2, 2), index % 256, np.uint8), index) for index in range(1000)]
    values[700] = values[700][:-8]
    with pytest.raises(sw.DataError, match="key '00002100_name'"):
        convert(sw.LMDB(database(values)))
    convert(sw.LMDB("db"), splits={"a": 0.99, "b": 0.01}, shards=4, skip_bad=1)
    records = [record for split in "ab" for record in sw.open("out", split)]
    assert sorted(column(records, "label")) == [index for index in range(1000) if index != 700]
    assert all(record["key"] == f"{3 * record['label']:08d}_name" for record in records)


def test_a_cut_off_database_is_an_error():
    path = Path(database([bytes(9000)] * 20), "data.mdb")
    path.write_bytes(path.read_bytes()[:40_000])
    with pytest.raises(sw.DataError, match="cut off"):
        convert(sw.LMDB("db"))


def test_real_caffe2_tensors(shared):
    data, entries = (shared / "lmdb/caffe2_minidb_not_lmdb/HEMT_DC_1_eval.minidb").read_bytes(), {}
    while data:
        key, value = struct.unpack("<ii", data[:8])
        entries[data[8 : 8 + key]], data = data[8 + key : 8 + key + value], data[8 + key + value :]
    records = list(stored(sw.LMDB(database(list(entries.values()), list(entries)))))
    assert len(records) == 100
    for record in records:
        key = record.pop("key")
        assert [value.tobytes() in entries[key.encode()] for value in record.values()] == [True] * 3


DB = ("lmdb", "db")


def entries(items):
    return database(list(items.values()), list(items))


def text_set(words, image=b"image-%09d", label=b"label-%09d"):
    """The entries that text recognition's tools write."""
    items = {b"num-samples": b"%d" % len(words)}
    for index, word in enumerate(words, 1):
        items[image % index] = image_bytes(noise(2, 3, 3, seed=index))
        items[label % index] = word.encode()
    return items


@pytest.mark.parametrize("keys", [(b"image-%09d", b"label-%09d"), (b"%09d.image", b"%09d.label")])
def test_numbered_entries_make_records_of_an_image_and_its_text(keys):
    words = ["007", "", "naïve", *(f"w{index}" for index in range(600))]
    result = convert(sw.LMDB(entries(text_set(words, *keys))), splits={"a": 0.5, "b": 0.5}, shards=3, strict=True)
    assert result.notes == ("Left out num-samples: the database's own bookkeeping.",)
    records = sorted((record for split in "ab" for record in sw.open("out", split)), key=lambda r: r["key"])
    assert column(records, "label") == words
    for index, record in enumerate(records, 1):
        assert_same(record["image"], noise(2, 3, 3, seed=index))
    assert sw.validate("out", against_source=True).ok


def test_further_fields_are_features_and_lone_entries_are_accounted_for():
    items = text_set(["a", "b", "c"], image=b"image_hr-%09d") | text_set(["a", "b", "c"], image=b"image_lr-%09d")
    items |= {b"lexicon-000000001": b"a b", b"label-000000009": b"z"}
    del items[b"label-000000002"]
    with pytest.raises(sw.DataError, match="no entry 'label-000000002'"):
        convert(sw.LMDB(entries(items)))
    result = convert(sw.LMDB("db"), skip_bad=1)
    assert list(result.schema) == ["image_hr", "image_lr", "label", "lexicon", "key"]
    assert column(sw.open("out"), "lexicon") == ["a b", None]
    assert "Left out the entries that belong to no image_hr: 1." in result.notes


def test_images_of_two_prefixes_stay_a_record_each():
    keys = [b"cat_1", b"cat_2", b"dog_1", b"dog_2"]
    entries(dict.fromkeys(keys, image_bytes(PIXELS)) | {b"length": b"4"})
    said(*DB, "--strict")
    assert list(found()) == [key.decode() for key in keys]


def test_pickles_stay_bytes():
    values = [pickle.dumps((PIXELS, index)) for index in range(3)]
    database(values)
    assert "pickles, which are never loaded" in said(*DB)
    assert column(sw.open("out"), "value") == values


@pytest.mark.parametrize("images_first", [True, False])
def test_a_mix_of_values_is_kept_as_bytes_on_request(images_first):
    images, texts = [image_bytes(PIXELS)] * 20, [b"a caption"] * 20
    values = images + texts if images_first else texts + images
    database(values)
    (command,) = answers(*DB)
    cli(*command)
    assert column(sw.open("out"), "value") == values


def test_one_named_database_is_read_and_one_of_several_is_chosen():
    def add(name):
        with lmdb.open("db", max_dbs=2) as environment:
            handle = environment.open_db(name)
            with environment.begin(write=True, db=handle) as transaction:
                transaction.put(name + b"1", image_bytes(PIXELS))

    add(b"photos")
    assert_same(stored(sw.LMDB("db"))[0]["image"], PIXELS)
    add(b"scans")
    assert [list(own) for own in outcomes(*DB)] == [["photos1"], ["scans1"]]


def test_the_keys_or_the_database_s_name_tell_the_splits():
    entries(dict.fromkeys([b"test/1", b"train/1", b"train/2"], image_bytes(PIXELS)))
    said(*DB)
    assert [key for key, (split, _) in found().items() if split == "test"] == ["test/1"]
    Path("db").rename("other")
    Path(database([b"a"])).rename("cifar_val_lmdb")
    assert convert(sw.LMDB("cifar_val_lmdb"), "val").splits == {"val": 1}


def test_other_sources_name_their_command(shared):
    assert [list(own) for own in outcomes("lmdb", shared / "lmdb/basicsr")] == [["baboon", "comic"]] * 2
    assert "convert images" in said("lmdb", shared / "images/exif", status=2)
    assert "convert hdf5" in said("lmdb", shared / "hdf5/caffe/sample_data.h5", status=1)
