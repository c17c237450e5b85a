"""A plus sign does not change what kind of number a cell holds."""

import pytest

import shardwright as sw
from support import column, convert, put, stored


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["+5", "7", "-2"], "int64", [5, 7, -2]),
        (["+5", "9007199254740993"], "int64", [5, 9007199254740993]),
        (["+5", "0.5"], "float32", [5, 0.5]),
    ],
)
def test_integers_with_a_plus_stay_integers(cells, dtype, values):
    data = stored(sw.Table(put("a.csv", "x,y\n" + "".join(f"{cell},a\n" for cell in cells))))
    assert (data.schema["x"].dtype, column(data, "x")) == (dtype, values)


def test_a_plus_does_not_settle_what_a_comma_means():
    files = [put("a.csv", "x,y\n+5,a\n6,b\n"), put("b.csv", 'x,y\n"1,234",a\n7,b\n')]
    with pytest.raises(sw.AmbiguityError, match="for decimals or for thousands"):
        convert(sw.Table(files))
    assert column(stored(sw.Table(files, decimal=".")), "x") == [5, 6, 1234, 7]
