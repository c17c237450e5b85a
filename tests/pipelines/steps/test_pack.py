"""pack: every token comes back, in its order, and the rows are nearly full."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.pipelines.steps import pack
from support import column, convert, stored

_APART = 100_000


def tokens(number, length):
    """No token is 0, and each tells its sequence and its place."""
    return np.arange(length) + (number + 1) * _APART


def corpus(lengths):
    return sw.Records([{"id": i, "tokens": tokens(i, length)} for i, length in enumerate(lengths)])


def pieces(data):
    """What a trainer finds by the segments, once it has checked the padding and the positions."""
    found = []
    for record in data:
        segments = record["tokens_segment"]
        real = np.count_nonzero(segments)
        assert segments[0] == 1
        assert set(np.diff(segments[:real])) <= {0, 1}
        assert not record["tokens"][real:].any()
        assert not record["tokens_position"][real:].any()
        for segment in range(1, segments.max() + 1):
            found.append(record["tokens"][segments == segment].tolist())
            assert record["tokens_position"][segments == segment].tolist() == list(range(len(found[-1])))
    return sorted(found)


def sliced(lengths, size):
    return [tokens(i, n)[start : start + size].tolist() for i, n in enumerate(lengths) for start in range(0, n, size)]


def owners(split):
    return {piece[0] // _APART - 1 for piece in pieces(sw.open("out", split))}


@settings(max_examples=12)
@given(st.lists(st.integers(0, 30), max_size=30), st.integers(1, 12), st.booleans(), st.booleans())
def test_the_segments_are_the_sequences_cut_at_the_length(lengths, size, shuffle, small_pools):
    lengths = [*lengths, 25]
    with pytest.MonkeyPatch.context() as patch:
        if small_pools:
            patch.setattr(pack, "_POOL_TOKENS", 20)
            patch.setattr(pack, "_FEWEST_POOL_ROWS", 2)
        data = stored(corpus(lengths).pack("tokens", size), shards=2, shuffle=shuffle, overwrite=True)
    assert pieces(data) == sliced(lengths, size)


@pytest.mark.parametrize(("median", "sigma"), [(100, 1.0), (400, 1.0), (30, 0.5)])
def test_log_normal_lengths_fill_98_percent(median, sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, 2000).astype(int) + 1
    source = sw.Records([{"tokens": np.ones(length, np.uint8)} for length in lengths])
    rows = np.array(column(stored(source.pack("tokens", 512)), "tokens"))
    assert rows.sum() == lengths.sum()
    assert rows.mean() >= 0.98


def test_what_is_as_long_goes_along_and_the_rest_is_named():
    def record(i, n):
        own = tokens(i, n)
        return {"id": i, "tokens": own, "pair": np.stack([own, -own], 1), "word": list(map(str, own)), "other": [1, 2]}

    result = convert(sw.Records([record(i, n) for i, n in enumerate([3, 9, 1, 5])]).pack("tokens", 6))
    assert set(result.schema) == {"tokens", "pair", "word", "tokens_segment", "tokens_position"}
    assert any(note.startswith("Left out id") and "other" in note for note in result.notes)
    for row in sw.open("out"):
        assert row["pair"].tolist() == [[token, -token] for token in row["tokens"]]
        assert row["word"].tolist() == [str(token or "") for token in row["tokens"]]


def test_a_companion_of_another_length_makes_its_record_bad():
    records = [{"tokens": tokens(i, 3 + i), "labels": np.ones(3 + i - (i == 1))} for i in range(4)]
    source = sw.Records(records).pack("tokens", 8)
    with pytest.raises(sw.DataError, match="1: feature 'labels': expected 4 values like 'tokens', found 3"):
        convert(source)
    assert convert(source, skip_bad=1).rejected == 1
    assert owners("train") == {0, 2, 3}


def test_a_sequence_and_its_siblings_stay_in_one_split():
    lengths, options = np.random.default_rng(0).integers(1, 40, 100), {"splits": "a=0.7,b=0.3", "overwrite": True}
    convert(corpus(lengths).pack("tokens", 16), **options)
    assert sorted([*owners("a"), *owners("b")]) == list(range(100))
    convert(corpus(lengths).pack("tokens", 16), ordered=True, **options)
    assert owners("a") == set(range(70))
    halves = corpus(lengths).flat_map(lambda record: [{"tokens": half} for half in np.array_split(record["tokens"], 2)])
    convert(halves.pack("tokens", 16), **options)
    assert sorted([*owners("a"), *owners("b")]) == list(range(100))


def test_a_dry_run_estimates_the_rows_after_a_function():
    source = sw.Records([{"n": 10}] * 2000).map(lambda record: {"tokens": [1] * record["n"]})
    assert convert(source.pack("tokens", 100), dry_run=True).records == pytest.approx(200, rel=0.05)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"tokens": "text"}, "Turn it into tokens"),
        ({"token": [1]}, "'tokens'"),
        ({"tokens": [1], "tokens_segment": [1]}, "adds"),
    ],
)
def test_what_cannot_be_packed_is_refused(record, message):
    with pytest.raises(sw.UsageError, match=message):
        convert(sw.Records([record]).pack("tokens", 4))
