"""A message names the keyword to a Python caller, and the flag on the command line."""

import ast
import re

import pytest

import shardwright as sw
from compatibility import surface
from shardwright.errors import Placeholder, addressing, option
from support import ROOT, cli, convert, write_h5

OUR_FLAGS = {flag for line in surface.lines() for flag in re.findall(r"--[a-z-]+", line)}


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


def flags_in_strings(node):
    """Our flags in the strings under a node, but for docstrings and what is worded for the command line alone."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.keyword) and node.arg == "command_line":
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from set(re.findall(r"(?<![\w-])--[a-z][\w-]*", node.value)) & OUR_FLAGS
    for child in ast.iter_child_nodes(node):
        yield from flags_in_strings(child)


def test_no_message_outside_the_command_line_spells_a_flag():
    folders = [ROOT / name for name in ("shardwright", "converters", "pipelines", "readers")]
    paths = [path for folder in folders for path in folder.rglob("*.py") if "cli" not in path.relative_to(ROOT).parts]
    assert len(paths) > 100
    assert [f"{path.name}: {flag}" for path in paths for flag in flags_in_strings(ast.parse(path.read_text()))] == []
