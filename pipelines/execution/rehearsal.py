"""Try a small piece of work in another process, to learn whether it is safe to do in this one.

A damaged file can crash libhdf5 or LMDB, or make them loop for ever, so such files are read by workers. But starting
workers takes longer than a small conversion, and a program may make thousands of those. So one spare process, which is
kept for the next job, reads the source first. If it gets through quickly, the job runs on the driver's threads. Nothing
that the spare finds is used, so it does not matter that it knows nothing of what the program has done since it started.
"""

import os
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress

from shardwright.pipelines.execution import sending
from shardwright.pipelines.execution.processes import Died, Unsendable, Worker

_CPU_SECONDS = 1.0
_spares: dict[int, list[Worker]] = {}  # By the id of their driver: a forked program must not use its parent's.


def is_harmless(trial: Callable[[], bool], meanwhile: Callable[[], None]) -> bool:
    """Whether `trial` soon gives true or raises. `meanwhile` is called while a new spare loads its modules."""
    try:
        task = sending.packed((trial, os.getcwd()))
    except Exception:  # A source of the user's own may hold what cannot be sent.
        return False
    idle = _spares.setdefault(os.getpid(), [])
    try:
        spare = idle.pop()
    except IndexError:
        spare = Worker([], threads=1, fork=False)
    try:
        verdict = bool(spare.run(sending.pickled(_timed), task, lambda records: None, meanwhile))
    except BaseException as error:
        spare.kill()
        spare.close_pipes()
        if isinstance(error, Died | Unsendable):
            return False
        raise
    idle.append(spare)
    return verdict


def _timed(task: tuple[Callable[[], bool], str]) -> bool:
    trial, folder = task
    os.chdir(folder)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)  # The signal ends the process, whatever code is running.
    try:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # The job will meet the same.
            return trial()
        return True
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
