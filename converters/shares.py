"""How many records each split gets."""

from collections.abc import Mapping
from fractions import Fraction

from shardwright.errors import UsageError, counted


def exact_counts(shares: Mapping[str, float], count: int, *, may_be_empty: bool = False) -> list[int]:
    """Each share of `count`, rounded so that the largest remainders go up."""
    exact = [Fraction(str(share)) for share in shares.values()]
    quotas = [share * count / sum(exact) for share in exact]
    counts = [int(quota) for quota in quotas]
    for index in sorted(range(len(counts)), key=lambda i: counts[i] - quotas[i])[: count - sum(counts)]:
        counts[index] += 1
    for name, size in zip(shares, counts, strict=True):
        if not size and not may_be_empty:
            raise UsageError(
                f"Split {name!r} would be empty: {shares[name]:g} of {counted(count, 'record')} rounds to 0."
            )
    return counts
