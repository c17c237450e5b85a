"""Imports run one way, and each use loads only what it needs."""

import ast
import configparser
import json

import pytest

import shardwright as sw
from helpers import ROOT, numbered, python, write_h5

PACKAGE = ROOT / "shardwright"
MAY_IMPORT = {
    "format": set(),
    "converters": {"format"},
    "pipelines": {"converters", "format"},
    "readers": {"format"},
    "validation": {"pipelines", "converters", "readers", "format"},
    "cli": {"validation", "pipelines", "converters", "readers", "format"},
}
OWNERS = {"tensorflow": "readers", "apache_beam": "pipelines"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    paths = list((PACKAGE / layer).resolve().rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            modules = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for top, *rest in (module.split(".") for module in modules):
                assert OWNERS.get(top, layer) == layer, path
                if top == "shardwright":
                    assert rest[0] in {layer, *MAY_IMPORT[layer]} if rest else layer in ("cli", "validation"), path


def test_every_package_is_installed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        f"shardwright.{layer}" + str(path.parent).removeprefix(str(PACKAGE / layer)).replace("/", ".")
        for layer in MAY_IMPORT
        for path in (PACKAGE / layer).glob("**/__init__.py")
    }
    assert set(config["options"]["packages"].split()) == {"shardwright", *found}


def test_every_public_name_loads():
    assert all(getattr(sw, name) for name in sw.__all__)


@pytest.mark.parametrize(
    ("action", "absent"),
    [
        ("main(['convert', 'hdf5', '--help'], standalone_mode=False)", ["tensorflow", "apache_beam", "numpy"]),
        (
            "sw.convert(sw.HDF5('a.h5'), 'new', shards=2); assert sw.validate('new', against_source=True).ok",
            ["tensorflow"],
        ),
        ("sw.open('out')[0]; main(['inspect', 'out'], standalone_mode=False)", ["tensorflow", "apache_beam"]),
        ("next(iter(sw.Reader('out', batch_size=1, training=True).dataset()))", ["apache_beam"]),
    ],
    ids=["help", "convert", "open", "read"],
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
