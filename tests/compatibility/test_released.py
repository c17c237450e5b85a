"""What was released keeps working. The files beside this one hold each release's own values."""

import json
import re
from pathlib import Path

import pytest

from compatibility import behaviour, surface
from support import ROOT, python

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "behaviour.json").read_text())


@pytest.mark.parametrize("case", behaviour.CASES)
def test_bytes_splits_orders_and_draws_are_as_released(case):
    assert behaviour.CASES[case]() == PINNED[case]


def test_a_documented_name_is_still_there_or_has_its_upgrade_step():
    gone = set((HERE / "documented.txt").read_text().splitlines()) - set(surface.lines())
    named = set(re.findall(r"[\w-]+", (ROOT / "CHANGELOG.md").read_text()))
    assert sorted(line for line in gone if re.findall(r"[\w-]+", line)[-1] not in named) == []


@pytest.mark.slow
def test_a_program_that_follows_the_manual_runs():
    assert python(HERE / "program.py").splitlines()[-1] == "done"
