"""What a function depends on: it reaches the workers, and a resumed job notices when it has changed."""

import importlib
import os
import re
import sqlite3
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright.pipelines.steps.functions.fingerprint import fingerprint
from support import column, convert, ids, put, python


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Writes modules, and imports the first as a new script would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python misses an edit of the same size in the same second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("prep", "config", "pkg", "late")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def loaded(files):
        for name, text in files.items():
            put(name, text)
        forget()
        return importlib.import_module("prep")

    yield loaded
    forget()


def numbers(count=4):
    return sw.Records([{"id": i} for i in range(count)])


STATEFUL = """
import dataclasses, enum, functools, logging, re, threading
import numpy as np
import config
from config import TABLE

SCALE, MODEL, WORD = 1, None, re.compile("a")
LARGE, SAME = np.zeros(1_000_000), np.zeros(1_000_000)
LOCK, LOG, NOTHING = threading.Lock(), logging.getLogger("prep"), object()

class Mode(enum.Enum):
    ON = 1

@dataclasses.dataclass
class Settings:
    size: int = 1
    level = 1

    @functools.cached_property
    def double(self):
        return 2 * self.size

SETTINGS = Settings()

def helper():
    return 1

def scale(record, given=NOTHING, table=TABLE):
    import late
    assert given is NOTHING and Mode(1) is Mode.ON and LOG and SAME.sum() == 0
    with LOCK:
        values = [SCALE, config.K, TABLE["k"], table["k"], SETTINGS.size, Settings.level, scale.k, helper(), late.K]
    return {"values": [*values, int(LARGE[0]), len(WORD.pattern), getattr(config, "N" + str(record["id"] * 0))]}

scale.k = 1

def with_model(record):
    return {"has": MODEL is not None}

def with_lazy_model(record):
    global MODEL
    MODEL = MODEL or threading.Lock()
    return with_model(record)
"""
STATEFUL_FILES = {"prep.py": STATEFUL, "config.py": "K, N0, TABLE = 1, 1, {'k': 1}", "late.py": "K = 1"}


def test_what_a_script_sets_in_its_modules_reaches_the_workers(load):
    prep = load(STATEFUL_FILES)
    prep.SCALE = prep.config.K = prep.config.TABLE["k"] = prep.SETTINGS.size = prep.Settings.level = prep.scale.k = 3
    prep.LARGE[0] = prep.config.N0 = importlib.import_module("late").K = 3
    prep.helper, prep.WORD = lambda: 3, re.compile("abc")
    convert(numbers().map(prep.scale), workers=1)
    assert column(sw.open("out"), "values") == [[3] * 12] * 4


@pytest.mark.slow
def test_what_is_set_and_cannot_be_sent_is_an_error(load):
    prep = load(STATEFUL_FILES)
    prep.MODEL = threading.Lock()
    with pytest.raises(sw.UsageError, match=r"prep\.MODEL is not what importing its module gives.*pass that class"):
        convert(numbers().map(prep.with_model), workers=1)
    convert(numbers().map(prep.with_lazy_model), workers=1)
    assert column(sw.open("out"), "has") == [True] * 4


@pytest.mark.slow
def test_a_seeded_generator_travels_and_one_with_no_seed_stays_each_worker_s_own(load):
    code = (
        "A, B = np.random.default_rng(), np.random.default_rng()\ndef f(r): return {'a': A.random(), 'b': B.random()}"
    )
    prep = load({"prep.py": f"import numpy as np\n{code}"})
    prep.A = np.random.default_rng(5)
    convert(numbers(1).map(prep.f), workers=1)
    assert sw.open("out")[0]["a"] == prep.A.random()
    assert sw.open("out")[0]["b"] != prep.B.random()


@pytest.mark.slow
def test_a_script_s_own_function_and_an_installed_one_see_it_too():
    put("site-packages/prep.py", "SCALE = 1\ndef scale(record): return {'id': record['id'] * SCALE}")
    put("config.py", "K = 0")
    script = """import sys
sys.path.append(sys.path[0] + "/site-packages")
import config, prep, shardwright as sw
prep.SCALE, config.K = 100, 5
sw.convert(sw.Records([{"id": 1}]).map(prep.scale).map(lambda r: {"id": r["id"] + config.K}), "out", workers=1)
"""
    python(put("job.py", script))
    assert ids() == [105]


RESUMED = {
    "prep.py": """
import importlib, logging, os, threading
import pkg
from config import offset

LOCK, LOG = threading.Lock(), logging.getLogger("prep")

def f(record):
    from late import LATE
    if record["id"] == 2 and os.path.exists("fail"):
        raise ValueError
    with LOCK, open("calls", "a") as log, open("k.txt") as file:
        LOG.debug("a call")
        log.write("x")
        found = int(file.read()) + importlib.import_module(".".join(["pkg", "hidden"])).K + int(os.environ["PREP_K"])
    return {"id": pkg.text.value() + offset() + LATE + f.k + found}

f.k = 0
""",
    "pkg/__init__.py": "from pkg import text",
    "pkg/text.py": "def value(): return 0",
    "pkg/hidden.py": "K = 0",
    "config.py": "K = 0\ndef offset(): return K",
    "late.py": "LATE = 0",
    "k.txt": "0",
}


@pytest.mark.parametrize(
    "change",
    [
        None,
        "late.py",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("pkg/text.py", "pkg/hidden.py", "config.py", "k.txt", "f.k", "PREP_K")
        ),
    ],
)
def test_a_resumed_job_keeps_its_work_only_if_nothing_has_changed(load, monkeypatch, change):
    monkeypatch.setenv("PREP_K", "0")
    with pytest.raises(sw.DataError, match="raised ValueError"):
        convert(numbers().map(load(RESUMED | {"fail": ""}).f), workers=1)
    for name in ("fail", "calls"):
        os.remove(name)
    # Within one second, Python takes its compiled copy of a file whose size is the same, so the edit adds a sign.
    prep = load({change: RESUMED[change].replace("0", "+1")} if change in RESUMED else {"late.py": RESUMED["late.py"]})
    prep.f.k = int(change == "f.k")
    monkeypatch.setenv("PREP_K", str(int(change == "PREP_K")))
    convert(numbers().map(prep.f), workers=1)
    assert (ids(), Path("calls").read_text()) == (([1] * 4, "xxxx") if change else ([0] * 4, "xx"))


def test_a_function_does_not_depend_on_the_rest_of_its_package(load):
    files = {"pkg/__init__.py": "", "pkg/other.py": "N = 1", "pkg/text.py": "N = 1\nf = lambda r: getattr(r, 'x')"}
    pkg = load(files | {"prep.py": "import pkg.other, pkg.text"}).pkg
    before = fingerprint(pkg.text.f)
    pkg.other.N = pkg.text.N = 2
    assert fingerprint(pkg.text.f) == before


def test_what_cannot_be_looked_into_counts_as_changed():
    def of(value):
        return fingerprint(lambda record: value)

    connection = sqlite3.connect(":memory:")
    assert of(connection) != of(connection)
    connection.close()
    assert of(re.compile("a")) == of(re.compile("a")) != of(re.compile("b"))
    assert of(threading.Lock()) == of(threading.Lock())
