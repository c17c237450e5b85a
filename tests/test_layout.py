"""Imports run one way, and each use loads only what it needs."""

import ast
import functools
import graphlib
import json
import os
import re
from pathlib import Path

import pytest

import shardwright as sw
from support import ROOT, numbered, python, write_h5

PACKAGE = ROOT / "shardwright"
# A folder or module may import from those that are listed before it. "" is the package, with its public names.
LAYERS = [
    "errors", "limits", "cores", "questions", "storage", "schema", "tasks", "images", "blocks", "codec", "format",
    "describe", "converters", "pipelines", "readers", "foreign", "validation", "transforms", "", "cli", "__main__",
]  # fmt: skip
# A training host needs no converter.
NEVER = {"readers": ("converters", "pipelines")}
OWNERS = {"tensorflow": ("readers.tf", "readers.dali"), "apache_beam": ("pipelines",)}


def modules():
    found = {}
    for folder, _, names in os.walk(PACKAGE, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            found[name] = ast.parse(path.read_text())
    return found


MODULES = modules()


@functools.cache
def imports(name):
    """Every module that one imports, also inside functions and for type checkers."""
    return list(walk_imports(name))


def walk_imports(name):
    for node in ast.walk(MODULES[name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{name} has a relative import"
            for child in (f"{node.module}.{alias.name}" for alias in node.names):
                yield child if child in MODULES else node.module


def is_under(name, prefixes):
    return any(f"{name}.".startswith(f"shardwright.{prefix}.") for prefix in prefixes)


def layer(name):
    return LAYERS.index(f"{name}.".split(".")[1])


def test_imports_run_one_way():
    wrong = []
    for name in MODULES:
        for other in filter(MODULES.__contains__, imports(name)):
            is_barred = any(is_under(name, [own]) and is_under(other, barred) for own, barred in NEVER.items())
            if is_barred or layer(other) > layer(name):
                wrong.append(f"{name} imports {other}")
    assert wrong == []


def test_there_is_no_import_cycle():
    order = graphlib.TopologicalSorter({name: set(imports(name)) & MODULES.keys() for name in MODULES})
    assert set(order.static_order()) == set(MODULES)


def test_a_folder_lies_wholly_above_or_below_each_of_its_siblings():
    folders = {name.rpartition(".")[0] for name in MODULES} - {"", "shardwright"}
    below = {folder: set() for folder in folders}
    for name in MODULES:
        for other in filter(MODULES.__contains__, imports(name)):
            depth = len(Path(os.path.commonpath([name.replace(".", "/"), other.replace(".", "/")])).parts) + 1
            own, theirs = (".".join(each.split(".")[:depth]) for each in (name, other))
            if {own, theirs} <= folders and own.count(".") == theirs.count("."):
                below[own].add(theirs)
    assert any(below.values())
    graphlib.TopologicalSorter(below).prepare()


@pytest.mark.parametrize("library", OWNERS)
def test_only_its_owners_import_a_heavy_library(library):
    users = [name for name in MODULES if any(other.partition(".")[0] == library for other in imports(name))]
    assert users
    assert [name for name in users if not is_under(name, OWNERS[library])] == []


def test_every_public_name_loads():
    assert all(getattr(sw, name) for name in sw.__all__)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "absent"),
    [
        ("main(['convert', 'hdf5', '--help'], standalone_mode=False)", ["tensorflow", "apache_beam", "numpy"]),
        (
            "sw.convert(sw.HDF5('a.h5'), 'new', shards=2); assert sw.validate('new', against_source=True).ok",
            ["tensorflow"],
        ),
        ("import shardwright.format.manifest", ["PIL", "imagecodecs", "tifffile", "h5py", "tensorflow", "apache_beam"]),
        ("sw.open('out')[0]; main(['inspect', 'out'], standalone_mode=False)", ["tensorflow", "apache_beam"]),
        (
            "sw.Reader('out', batch_size=1, training=True, transforms=[lambda record, seed: record]); "
            "sw.Reader('out', batch_size=1, training=False, inputs='id', target='tpu').dali().steps",
            ["tensorflow", "apache_beam"],
        ),
        ("next(iter(sw.Reader('out', batch_size=1, training=True).dataset()))", ["apache_beam"]),
    ],
    ids=["help", "convert", "manifest", "open", "reader", "read"],
)
def test_each_use_loads_only_what_it_needs_and_opens_no_socket(action, absent):
    numbered(2)
    write_h5("a.h5", x=[1, 2])
    program = f"""
import json, sys, psutil, shardwright as sw
from shardwright.cli import main
used = []
sys.addaudithook(lambda event, details: event == "socket.connect" and used.append(str(details)))
{action}
print(json.dumps([name for name in {absent} if name in sys.modules] + used + psutil.Process().net_connections()))
"""
    assert json.loads(python("-c", program).splitlines()[-1]) == []


def test_only_the_kinds_own_modules_go_by_a_kind_s_name():
    comparisons = [
        f"{name}: {ast.unparse(node)}"
        for name, tree in MODULES.items()
        if not is_under(name, ["schema.kinds", "schema.feature"])
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and re.search(r"\.kind (==|!=|in) \(?'(label|image|mask)'", ast.unparse(node))
    ]
    assert comparisons == []
