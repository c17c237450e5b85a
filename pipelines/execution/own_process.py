"""What a process that runs one job and ends may do, and a library must not: the command line's, and a worker's."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Beam and Arrow load these if they are installed, which takes half of their time. A job on this machine uses none.
_OPTIONAL = {
    "absl", "apache_beam.io.gcp", "boto3", "botocore", "bson", "google.api_core", "google.auth", "google.cloud",
    "pandas", "pymongo",
}  # fmt: skip
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

_is_claimed = False


def claim() -> None:
    global _is_claimed
    _is_claimed = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and the workers fill the cores.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # Imports and batches of dicts make many, and hardly any garbage.
    atexit.register(gc.freeze)  # Collecting Beam's modules on the way out takes half a second.


def can_fork() -> bool:
    return _is_claimed and sys.platform == "linux" and threading.active_count() == 1


class _Hider:
    """An import hook under which the optional libraries are not found, for the thread that made it."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name in _OPTIONAL and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def hiding_optional_libraries() -> Iterator[None]:
    """In a claimed process, an import of one of these fails meanwhile, unless it is loaded already."""
    if not _is_claimed:
        yield
        return
    sys.meta_path = [_Hider(), *sys.meta_path]  # A new list, as another thread may be going through the old one.
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _Hider)]


def spare_arrow_pandas() -> None:
    """Arrow looks for pandas when it builds its first array. It looks again if it is asked for a DataFrame."""
    if _is_claimed:
        import pyarrow

        with hiding_optional_libraries():
            pyarrow.array([])
