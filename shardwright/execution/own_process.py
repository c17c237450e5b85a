"""What a process that runs one command and ends may do, and a library must not."""

import atexit
import gc
import os

_is_claimed = False


def claim() -> None:
    global _is_claimed
    _is_claimed = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and the workers fill the cores.
    atexit.register(gc.freeze)  # Collecting Beam's modules on the way out takes half a second.


def is_claimed() -> bool:
    return _is_claimed
