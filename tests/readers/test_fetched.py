"""A worker fetches at most 1.5 bytes from a bucket for each that it uses. benchmarks/fetched.py has the calculation."""

import runpy
import types

import pytest

from shardwright.readers import relay
from shardwright.readers.order.plan import DrawPlan
from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("count", "size"), [(10_000, 40), (16, 1_100_000)])
def test_a_worker_fetches_little_more_than_it_uses(count, size):
    fetched = types.SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/fetched.py"))
    ratios = {}
    for name, (reader, worker) in fetched.reads(fetched.write("out", count, size), count, size).items():
        assert relay.needs_relay(reader._plan)
        ratios[name] = fetched.through_relay(reader, worker)
        if size > 2048 or not isinstance(reader._plan, DrawPlan):
            ratios[name + ", by TensorFlow"] = fetched.by_tensorflow(reader, worker)
    assert {name: ratio for name, ratio in ratios.items() if not 0.5 < ratio <= 1.5} == {}
