"""The pinned hash behind every seeded choice. NumPy's generators may change between versions."""

import hashlib

import numpy as np

from shardwright.schema.dtypes import Array

# SplitMix64's constants: its increment, the shift and the factor of each round, and its last shift.
GOLDEN = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31


def salt(seed: int, purpose: str) -> int:
    """A 64-bit key, so that two uses of one seed are independent."""
    return hash_bytes(f"{purpose}:{seed}".encode())


def hash_bytes(data: bytes) -> int:
    """64 bits of BLAKE2b."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def mix(values: Array, key: int) -> Array:
    """SplitMix64 of each value under `key`. It is one-to-one, so distinct values never tie."""
    state = values.astype(np.uint64) * np.uint64(GOLDEN) + np.uint64(key)
    for shift, factor in ROUNDS:
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(LAST_SHIFT)
    return state
