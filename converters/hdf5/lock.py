"""h5py's process-wide lock, which is no part of its public API.

HDF5 is not thread-safe, and some of h5py's low-level calls, such as read_direct_chunk and py_create, do not take the
lock. Beside another thread's read they corrupt memory. So they are made under the lock or, where an h5py has no lock
of this name, not at all.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import h5py


def find() -> AbstractContextManager[Any] | None:
    lock = getattr(getattr(h5py, "_objects", None), "phil", None)
    return lock if isinstance(lock, AbstractContextManager) else None


def held() -> AbstractContextManager[Any]:
    """The lock, if there is one. Many small calls are quicker under it, as threads then do not take turns."""
    return find() or nullcontext()
