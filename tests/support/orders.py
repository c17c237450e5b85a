"""Plain Python models of who has each turn and of which bucket has each record, which share no code with the orders."""

import math
from collections import Counter
from fractions import Fraction


def take_turns(stages, count):
    """The party of each of `count` turns. `stages` has the weights from each turn on."""
    parties = []
    for turn in range(min(stages), min(stages) + count):
        if turn in stages:
            weights, had = stages[turn], Counter()
        group = tuple(party for party, weight in enumerate(weights) if weight)
        had[group] += 1
        while len(group) > 1:
            first, second = group[: len(group) // 2], group[len(group) // 2 :]
            share = Fraction(sum(weights[party] for party in first), sum(weights[party] for party in group))
            share = Fraction(round(share * 2**31), 2**31)
            group = first if had[first] < math.floor(had[group] * share + Fraction(1, 2)) else second
            had[group] += 1
        parties.append(group[0])
    return parties


def fill_buckets(lengths, sizes, batch_sizes):
    """The records of each bucket that gets any, by its size."""
    left, buckets = sorted(range(len(lengths)), key=lambda record: -lengths[record]), {}
    for size, lower, batch_size in reversed(list(zip(sizes, [-1, *sizes], batch_sizes, strict=False))):
        own = sum(lengths[record] > lower for record in left)
        if own and buckets and len(left) < batch_size:
            buckets[min(buckets)] += left
            break
        if own:
            count = math.ceil(own / batch_size) * batch_size
            buckets[size], left = left[:count], left[count:]
    return {size: sorted(buckets[size]) for size in sorted(buckets)}


def assert_in_epochs(drawn, members):
    """No member comes again before all have come."""
    for start in range(0, len(drawn), len(members)):
        epoch = list(drawn[start : start + len(members)])
        assert len(set(epoch)) == len(epoch) and set(epoch) <= set(members)
