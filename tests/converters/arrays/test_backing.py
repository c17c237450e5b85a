"""Values that lie in other files, or nowhere."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import shardwright as sw
from support import column, convert, put, stored, write_h5
from support.arrays import (
    answers,
    error_of,
    plan,
    readings,
    stacked,
)


def test_links_are_followed_and_broken_ones_are_listed():
    write_h5("other.h5", y=[4, 5])
    write_h5(
        "a.h5", x=[1, 2], y=h5py.ExternalLink("other.h5", "/y"), gone=h5py.SoftLink("/nowhere"), loop=h5py.SoftLink("/")
    )
    result = convert(sw.HDF5("a.h5"))
    assert list(sw.open("out")) == [{"x": 1, "y": 4}, {"x": 2, "y": 5}]
    assert "Left out gone: it links to /nowhere, which cannot be opened." in result.notes


modes = pytest.mark.parametrize("options", [{}, {"per_file": True}], ids=str)


def write_virtual(path, source, length=4):
    layout = h5py.VirtualLayout((length,), "i8")
    layout[:4] = h5py.VirtualSource(source, "x", (4,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
        file["y"] = np.arange(length)


@modes
@pytest.mark.parametrize(
    ("make_source", "message"),
    [
        (lambda: None, r"b\.h5 is missing"),
        (lambda: write_h5("b.h5", other=[1]), r"b\.h5:x is missing"),
        (lambda: write_h5("b.h5", x=h5py.SoftLink("/nowhere")), r"b\.h5:x is missing"),
        (lambda: write_h5("b.h5", x=h5py.ExternalLink("c.h5", "x")), r"b\.h5:x is missing"),
        (lambda: write_h5("b.h5", x=[1, 2]), "less than is taken"),
        (lambda: put("b.h5", "text"), "cannot be opened"),
        (lambda: write_virtual("b.h5", "c.h5"), r"c\.h5 is missing"),
        (lambda: write_virtual("b.h5", "a.h5"), "in a circle"),
    ],
)
def test_a_virtual_dataset_without_its_values_is_not_read_as_zeros(make_source, message, options):
    write_virtual("a.h5", "b.h5")
    make_source()
    with pytest.raises(sw.DataError, match=message):
        convert(sw.HDF5("a.h5", **options))


def test_nested_virtual_datasets_are_read_and_an_unmapped_part_is_a_question():
    Path("in").mkdir()
    write_h5("in/c.h5", x=[5, 6, 7, 8])
    write_virtual("in/b.h5", "c.h5")
    write_virtual("in/a.h5", "b.h5", length=5)
    assert [column(data, "x") for data in readings("in/a.h5")] == [[5, 6, 7, 8], [5, 6, 7, 8, 0]]


@modes
def test_external_storage_must_hold_every_value(options):
    put("x.bin", bytes(range(1, 7)))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (4,), "u1", external=[("x.bin", 2, h5py.h5f.UNLIMITED)])
    assert np.ravel(column(stored(sw.HDF5("a.h5", **options)), "x")).tolist() == [3, 4, 5, 6]
    put("x.bin", bytes(range(1, 6)))
    with pytest.raises(sw.DataError, match=r"x\.bin, which has 5 bytes and needs 6"):
        convert(sw.HDF5("a.h5", **options), "short")


def test_rows_that_were_never_written_are_a_question():
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", (12, 2), "i4", chunks=(3, 2))
        x[:4], x[9:] = 1, 2
        file["id"] = np.arange(12)
    skipped, kept = answers("a.h5").values()
    assert column(sw.open(skipped), "id") == [0, 1, 2, 3, 9, 10, 11]
    assert stacked(sw.open(kept), "x")[:, 0].tolist() == [1] * 4 + [0] * 5 + [2] * 3
    assert sw.validate(skipped, against_source=True).ok


def test_a_whole_record_s_dataset_that_was_never_written_is_a_question():
    with h5py.File("a.h5", "w") as file:
        file["a/x"] = [1, 2]
        file.create_dataset("b/x", (2,), "i8")
    assert [column(data, "x") for data in readings("a.h5", "--per-group", "*")] == [[[1, 2], None], [[1, 2], [0, 0]]]


@modes
def test_unwritten_parts_of_records_get_a_note(options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("half", (8, 4), "i4", chunks=(8, 2))[:, :2] = 1
        file.create_dataset("whole", data=np.zeros(8), chunks=(3,))
    assert plan("a.h5", **options).notes == ("Parts of half were never written, and read as the fill value.",)


@pytest.mark.parametrize("flags", [[], ["--per-file"]], ids=str)
def test_a_dead_link_to_another_file_is_a_question(flags):
    write_h5("a.h5", label=[1, 2], images=h5py.ExternalLink("gone.h5", "/images"))
    assert "images (to gone.h5:/images) links to a file" in error_of("a.h5", *flags, status=2)
    (data,) = readings("a.h5", *flags)
    assert np.ravel(column(data, "label")).tolist() == [1, 2]
