"""Parties that take turns in given shares, which change from stage to stage: the datasets of a schedule, or buckets.

A stage halves its parties again and again, and two halves share their turns as evenly as can be. So a party is always
within half a turn of its due for each halving, and whose turn the n-th is follows from n alone, with no table of seats.
A stage looks only at the parties that have weight in it, so neither a later stage nor a new party changes it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwright.readers.order.draws import Arithmetic
from shardwright.readers.order.steps import Stage
from shardwright.schema.dtypes import Array

_WHOLE = 1 << 31  # A share counts in parts of this. The product of two such numbers fits an int64.


def _first_half(count: Any, share: Any) -> Any:
    """How many of the first `count` turns of two halves are those of the first."""
    return count // _WHOLE * share + (count % _WHOLE * share + _WHOLE // 2) // _WHOLE


class Turns:
    """The turns from the start of the first of some stages on. Each party counts its own from 0, over all stages.

    >>> turns = Turns([Stage(0, [3, 1]), Stage(4, [0, 1])])
    >>> [part.tolist() for part in turns.find(Arithmetic(), np.arange(6))]
    [[0, 0, 1, 0, 1, 1], [0, 1, 0, 2, 1, 2]]
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._party_count = len(stages[0].weights)
        # A node has the share of its first half, and the nodes of both. A lone party is its own first half.
        self._nodes: list[tuple[int, int, int, int]] = []
        roots = [self._add_node([(party, w) for party, w in enumerate(stage.weights) if w]) for stage in stages]
        self._starts, self._roots = np.array([stage.start for stage in stages]), np.array(roots)
        self._shares, self._firsts, self._seconds, self._parties = map(np.array, zip(*self._nodes, strict=True))
        self._depth = max((int(np.count_nonzero(stage.weights)) - 1).bit_length() for stage in stages)

        counts = [np.zeros(self._party_count, np.int64)]
        for root, length in zip(roots, np.diff(self._starts).tolist(), strict=False):
            counts.append(counts[-1] + self._count(root, length))
        self._earlier = np.concatenate(counts)  # By stage and party, the turns of all stages before.

    def find(self, arrays: Arithmetic, turns: Any, *marks: Any) -> tuple[Any, ...]:
        """The party of each turn, and how many it has had before it; then the same count for each of `marks`.

        A mark has, for each turn, another of the same stage, or that stage's end.
        """
        take = arrays.take
        stages = arrays.last_at_most(self._starts, turns)
        nodes, starts = take(self._roots, stages), take(self._starts, stages)
        counts = [each - starts for each in (turns, *marks)]
        for _ in range(self._depth):
            shares = take(self._shares, nodes)
            firsts = [_first_half(count, shares) for count in counts]
            is_first = _first_half(counts[0] + 1, shares) > firsts[0]
            counts = [arrays.where(is_first, first, count - first) for count, first in zip(counts, firsts, strict=True)]
            nodes = arrays.where(is_first, take(self._firsts, nodes), take(self._seconds, nodes))
        parties = take(self._parties, nodes)
        earlier = take(self._earlier, stages * self._party_count + parties)
        return parties, *(earlier + count for count in counts)

    def counts_before(self, turn: int) -> list[int]:
        """How many of the turns below `turn` each party has."""
        stage = int(Arithmetic().last_at_most(self._starts, turn))
        earlier = self._earlier.reshape(-1, self._party_count)[stage]
        return list(map(int, earlier + self._count(self._roots[stage], turn - int(self._starts[stage]))))

    def _add_node(self, weights: Sequence[tuple[int, float]]) -> int:
        if len(weights) == 1:
            self._nodes.append((_WHOLE, len(self._nodes), len(self._nodes), weights[0][0]))
        else:
            first, second = weights[: len(weights) // 2], weights[len(weights) // 2 :]
            share = math.fsum(weight for _, weight in first) / math.fsum(weight for _, weight in weights)
            parts = min(max(round(share * _WHOLE), 1), _WHOLE - 1)
            self._nodes.append((parts, self._add_node(first), self._add_node(second), 0))
        return len(self._nodes) - 1

    def _count(self, node: int, turns: int) -> Array:
        """How many of a node's first `turns` each party has."""
        share, first, second, party = self._nodes[node]
        if first == node:
            return np.where(np.arange(self._party_count) == party, turns, 0)
        taken = _first_half(turns, share)
        counts: Array = self._count(first, taken) + self._count(second, turns - taken)
        return counts
