"""A message names the keyword to a Python caller, and the flag on the command line."""

import pytest

import shardwright as sw
from helpers import cli, convert, write_h5
from shardwright.errors import Placeholder, addressing, option


@pytest.mark.parametrize(
    ("keyword", "value", "flag", "python"),
    [
        ("skip_bad", None, "--skip-bad", "skip_bad="),
        ("skip_bad", Placeholder("N"), "--skip-bad N", "skip_bad=N"),
        ("header_row", 0, "--header-row 0", "header_row=0"),
        ("shuffle", False, "--no-shuffle", "shuffle=False"),
        ("delimiter", ";", "--delimiter ';'", "delimiter=';'"),
        ("label", ["a", "b c"], "--label a --label 'b c'", "label=['a', 'b c']"),
        ("features", {"x": "p*"}, "--feature 'x=p*'", "features={'x': 'p*'}"),
    ],
)
def test_an_option_is_spelled_as_its_reader_types_it(keyword, value, flag, python):
    assert option(keyword, value) == python
    with addressing(command_line=True):
        assert option(keyword, value) == flag


@pytest.mark.parametrize("flags", [[], ["--runner=DirectRunner"]], ids=["embedded", "another runner"])
def test_an_error_from_a_worker_is_worded_for_whoever_started_the_job(flags):
    write_h5("a.h5", x=[1, 300])
    with pytest.raises(sw.DataError, match="pass skip_bad=N"):
        convert(sw.HDF5("a.h5"), cast={"x": "uint8"}, beam_options=flags)
    said = cli("convert", "hdf5", "a.h5", "-o", "out", "--cast", "x=uint8", "--", *flags, status=1).stderr
    assert "pass --skip-bad N" in said
