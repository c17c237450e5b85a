"""Every real source file reads back equal to an independent oracle, or is refused for a listed reason."""

import pytest

import shardwright as sw
from helpers import SHARED

REFUSED = {}
FILES = [path for kind in ("hdf5",) for path in sorted((SHARED / kind).rglob("*")) if path.is_file()]


CHECKS = {"hdf5": check_hdf5}


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(SHARED)))
def test_a_real_file(path):
    check = CHECKS[path.relative_to(SHARED).parts[0]]
    if path.name in REFUSED:
        with pytest.raises(sw.DataError, match=REFUSED[path.name]):
            check(path)
    else:
        check(path)
