"""A kind is one entry of a table, and all other code goes by its traits."""

from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright.schema.kinds import KINDS, Kind
from support import cli, convert, manifest


def test_one_entry_makes_a_kind_that_is_stored_checked_and_drawn(monkeypatch):
    monkeypatch.setitem(KINDS, "spectrogram", Kind(spatial_axes=2, usual_dtype="float32", format_version=3))
    with pytest.raises(sw.UsageError, match="'spectrogram' needs the shape"):
        sw.Feature(shape=(6,), kind="spectrogram")
    values = np.arange(36, dtype="float32").reshape(2, 3, 6)
    schema = sw.Schema({"sound": sw.Feature(shape=(3, None), kind="spectrogram")})
    convert(sw.Records([{"sound": value} for value in values]), schema=schema, workers=1)
    assert manifest()["format_version"] == 3
    assert np.array_equal(sw.open("out")[1]["sound"], values[1])
    assert sw.validate("out", quiet=True).problems == ()
    assert "float32[3, ?] spectrogram" in cli("inspect", "out").output
    cli("inspect", "out", "--html", "page.html")
    assert 'alt="sound"' in Path("page.html").read_text()
