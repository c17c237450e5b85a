"""What was released keeps working. The files beside this one hold each release's own values."""

import json
from pathlib import Path

import pytest

from compatibility import behaviour, surface
from helpers import python

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "behaviour.json").read_text())


@pytest.mark.parametrize("case", behaviour.CASES)
def test_bytes_splits_orders_and_draws_are_as_released(case):
    assert behaviour.CASES[case]() == PINNED[case]


def test_every_released_name_argument_and_flag_is_still_there():
    released = (HERE / "surface.txt").read_text().splitlines()
    lines = surface.lines()
    # A program that passes a required argument also works once that argument has a default.
    lines += [line.partition(", default ")[0] + ", required" for line in lines if ", default " in line]
    assert sorted(set(released) - set(lines)) == []


@pytest.mark.slow
def test_a_program_against_the_first_release_runs():
    assert python(HERE / "program.py").splitlines()[-1] == "done"
