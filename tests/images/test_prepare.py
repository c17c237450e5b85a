import numpy as np
import pytest

import shardwright as sw
from shardwright.blocks.stored_images import Recipe, from_pixels
from shardwright.errors import addressing
from support import noise


@pytest.mark.parametrize(("command_line", "advice"), [(True, "--cast NAME=uint8"), (False, "cast={NAME: 'uint8'}")])
def test_the_advice_for_a_deep_image_is_worded_for_its_reader(command_line, advice):
    feature = sw.Feature("uint8", (None, None, 1), kind="image")
    with addressing(command_line), pytest.raises(sw.DataError, match=advice):
        from_pixels(noise(2, 2, 1, dtype=np.uint16), feature, Recipe(), [])


def test_narrowing_gives_the_nearest_8_bit_brightness():
    deep = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    feature = sw.Feature("uint8", (256, 256, 1), kind="image", encoding="raw")
    data, _ = from_pixels(deep, feature, Recipe(narrow=True), [])
    assert data == np.rint(deep / 65535 * 255).astype(np.uint8).tobytes()
