import re

import pytest

from shardwright.cli import main
from support import cli


@pytest.mark.parametrize("kind", main.commands["convert"].commands)
def test_help_has_every_flag_once_and_the_few_usual_ones_first(kind):
    usual, *others = re.split(r"\n\n(?=\S)", cli("convert", kind, "--help").stdout)[1:]
    listed = [re.findall(r"^  (?:-\w, )?(--[\w-]+)", section, re.MULTILINE) for section in (usual, *others)]
    flags = [max(option.opts, key=len) for option in main.commands["convert"].commands[kind].params]
    assert sorted(flag for section in listed for flag in section) == sorted(
        ["--help", *(f for f in flags if f[0] == "-")]
    )
    assert listed[0][:2] == ["--output", "--splits"] and len(listed[0]) <= 6
