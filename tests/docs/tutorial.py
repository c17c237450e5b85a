"""The tutorial takes nothing for granted, so there is no `set_up`."""

import re

import pytest

SLOW = True
NEEDS = ["sklearn"]
VARYING = r"(?<=loss )[\d.]+|(?<=accuracy )[\d.]+"


def figures(name, run):
    return [float(figure) for figure in re.findall(rf"{name} ([\d.]+)", "".join(run.printed))]


def check(run):
    evaluated, counted, _, resumed = figures("accuracy", run)
    assert evaluated == counted == resumed > 0.93
    one_device, halfway, two_devices = figures("loss", run)
    assert two_devices == pytest.approx(one_device, abs=2e-4)
    assert halfway != pytest.approx(one_device, abs=2e-3)
