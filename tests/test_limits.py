"""Input past a stated limit is refused before it takes memory, and input within them takes little more than it must."""

import json
import os
import re
import sys

import pytest

from support import ROOT, python
from support.capped import Outcome
from support.limit_cases import CASES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]


def test_each_case_keeps_to_its_memory_and_its_verdict():
    """One test, so that one process loads the package for all cases."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    lines = python("-m", "support.capped", "support.limit_cases", *CASES, env=environment).splitlines()
    wrong = []
    for (name, case), line in zip(CASES.items(), lines, strict=True):
        outcome = Outcome(**json.loads(line))
        is_expected = re.search(case.refusal, outcome.refusal) if case.refusal else not outcome.refusal
        if outcome.crash or not is_expected or outcome.megabytes > case.megabytes:
            wrong.append(f"{name}: expected {case.refusal or 'no refusal'} within {case.megabytes:.0f} MB: {outcome}")
    assert not wrong, "\n".join(wrong)
