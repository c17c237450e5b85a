import base64
import io
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from support import cli, convert, flip_bit, numbered

NASTY = '</td><script>document.title="run"</script><img src=x onerror="alert(1)"> & \'$x$'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def make_page():
    schema = {
        f"photo{NASTY}": sw.Feature("uint8", (8, 8, 3), kind="image"),
        "mask": sw.Feature("uint8", (8, 8, 1), kind="mask"),
        NASTY: sw.Feature("int64", classes=[NASTY, "plain"]),
        "text": sw.Feature("text"),
        "x": sw.Feature("float64", optional=True),
    }
    mask = np.repeat(np.uint8([0, 3]), 32).reshape(8, 8, 1)
    values = [
        (np.full((8, 8, 3), 100, np.uint8), mask, i % 2, NASTY, [None, np.nan, 1e308, -1e308][i % 4]) for i in range(8)
    ]
    convert(sw.Records([dict(zip(schema, row, strict=True)) for row in values]), schema=sw.Schema(schema))
    cli("inspect", "out", "--html", "page.html")
    return Path("page.html")


def assert_inert(page):
    assert NASTY in page.text
    assert "script" not in [tag for tag, _ in page.tags]
    for _, attributes in page.tags:
        assert not [name for name in attributes if name.startswith("on")]
        assert attributes.get("src", "data:").startswith("data:")


def test_the_page_is_self_contained_keeps_text_as_text_and_overlays_masks():
    page = Page(make_page().read_text())
    assert_inert(page)
    assert_inert(Page(sw.open("out")._repr_html_()))
    for heading in ("Splits", "Schema", "Problems", "Samples", "Class balance", "Histograms", "NaN"):
        assert heading in page.text
    url = next(attributes["src"] for _, attributes in page.tags if attributes.get("alt") == "mask")
    overlay = np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    assert overlay[0, 0].tolist() == [30] * 3 != overlay[7, 0].tolist()


@pytest.mark.slow
def test_chromium_draws_the_page_and_runs_nothing(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    url = make_page().absolute().as_uri()
    document = subprocess.run(
        [*command, "--dump-dom", url], capture_output=True, text=True, timeout=120, check=True
    ).stdout
    assert "<title>out</title>" in document
    assert_inert(Page(document))
    subprocess.run(
        [*command, "--screenshot=shot.png", "--window-size=1200,2500", url],
        capture_output=True,
        timeout=120,
        check=True,
    )
    pixels = np.array(Image.open("shot.png").convert("RGB"))
    assert (pixels == 100).all(axis=2).sum() > 8 * 120**2  # The eight grey photos.
    assert (pixels == [0x3B, 0x76, 0xC4]).all(axis=2).any()  # The bars.


def test_a_damaged_dataset_still_gets_its_page():
    numbered(5)
    flip_bit("out/train-g1-00000.tfrecord", 20)
    cli("inspect", "out", "--html", "page.html")
    assert "records fail their checksum" in Path("page.html").read_text()
