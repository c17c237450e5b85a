import string
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.blocks.labels import GAP, ClassIds, find_classes
from support import column, convert, from_dicts


@pytest.mark.parametrize(
    ("spellings", "names"),
    [
        (["cat", "Cat", "cat ", "CAT", "dog"], ["cat", "dog"]),
        (["Cat", "Cat", "cat", "big  dog", "big\N{NO-BREAK SPACE}dog"], ["big dog", "Cat"]),
        (["caf\u00e9", "cafe\u0301"], ["caf\u00e9"]),
        (["cat", "cat", "\uff43\uff41\uff54", ">50K.", ">50K"], ["cat", ">50K"]),
        (["2", "\N{SUPERSCRIPT TWO}", ".", "..."], ["2", "\N{SUPERSCRIPT TWO}", ".", "..."]),
        (["1", "1.0", "+1", "-1.00", "2.0"], ["-1", "1", "2"]),
        (["1.1", "1.10", "7", "007"], ["1.1", "1.10", "7", "007"]),
        (list("aAbB"), list("aAbB")),
        (list(string.ascii_letters), list(string.ascii_letters)),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["M", "M", "m", "F", "F", "f"], ["F", "M"]),
        (["no", "No", "NO", "yes"], ["no", "yes"]),
        (["cat", "NA", "?", " ", "n/a"], ["cat"]),
        (["None", "Mild", "Na", "NA"], ["Mild", "Na", "None"]),
        (["EU", "AS", "SA", "NA", "?"], ["AS", "EU", "NA", "SA"]),
        (["!", "?", "a"], ["!", "?", "a"]),
    ],
)
def test_spellings_come_to_these_classes(spellings, names):
    assert sorted(find_classes(spellings).names) == sorted(names)


@pytest.mark.parametrize(
    ("spellings", "names", "unused"),
    [("0 1 3", "0 1 2 3", "2"), ("0 3.0", "0 1 2 3", "1 2"), ("0 4", "0 4", ""), ("1 2 4", "1 2 4", "")],
)
def test_ids_that_start_at_zero_and_fill_half_their_range_are_kept(spellings, names, unused):
    found = find_classes(spellings.split())
    assert (found.names, found.unused) == (tuple(names.split()), tuple(unused.split()))
    assert found.changes("y") == []


def test_declared_classes_keep_their_ids_and_an_exact_match_wins():
    found = find_classes(["CAT", "cardigan", "Cardigan", "Emu", "emu", "NA"], ["cat", "Cardigan", "cardigan", "NA"])
    assert found.new == ("emu",)
    assert found.ids == {"CAT": 0, "Cardigan": 1, "cardigan": 2, "NA": 3, "Emu": 4, "emu": 4}
    assert found.changes("y") == ["In y, took 'CAT' for 'cat', 'Emu' for 'emu'."]


def test_a_name_that_cannot_be_missing_is_a_class():
    assert find_classes(["NA", "cat"], has_gaps=False).names == ("NA", "cat")


SPELLINGS = st.sampled_from(["NA", "na", "?", "nan", "NaN", "1.0", "EU", "AS", "SA"]) | st.text(
    "aAyYnN01 .", max_size=3
)


@given(st.lists(SPELLINGS, max_size=10), st.lists(SPELLINGS, max_size=3, unique=True), st.booleans())
def test_each_spelling_has_a_class_or_is_a_gap_in_any_order(spellings, declared, has_gaps):
    found = find_classes(spellings, declared, has_gaps=has_gaps)
    assert found == find_classes(Counter(spellings[::-1]), declared, has_gaps=has_gaps)
    assert len(set(found.names)) == len(found.names)
    assert found.names[: len(declared)] == tuple(declared)
    for spelling in spellings:
        assert ClassIds(found.names).id_of(spelling) == found.ids[spelling]
        assert found.ids[spelling] >= 0 or (has_gaps and found.ids[spelling] == GAP)
    assert find_classes(spellings, found.names, has_gaps=has_gaps).new == ()


def test_dicts_are_matched_with_declared_classes():
    schema = {"y": sw.Feature("int64", classes=["cat", "dog"], optional=True)}
    records = [{"y": y} for y in ["Dog ", "cat", "NA", 1]]
    assert column(from_dicts(records, schema=schema), "y") == [1, 0, None, 1]
    with pytest.raises(sw.DataError, match="took 'Dog ' for 'dog'"):
        convert(sw.Records(records), "strict", schema=schema, strict=True)
