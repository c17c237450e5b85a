import os

import pytest

from shardwright.cores import available_cores, available_memory, default_workers
from support import put

LIMITS = {
    "version 2": {
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
        "sys/fs/cgroup/pod/memory.max": "900000000\n",
    },
    "version 1": {
        "proc/self/cgroup": "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "900000000\n",
    },
}


@pytest.mark.parametrize("version", LIMITS)
def test_a_container_s_limits_count(version, tmp_path):
    put("proc/meminfo", "MemTotal: 90000000 kB\nMemAvailable: 80000000 kB\n")
    assert default_workers(tmp_path) == len(os.sched_getaffinity(0))
    for path, text in LIMITS[version].items():
        put(path, text)
    assert (available_cores(tmp_path), available_memory(tmp_path)) == (1, 900_000_000)


def test_little_memory_leaves_one_worker(tmp_path):
    put("proc/meminfo", "MemAvailable: 300000 kB\n")
    assert default_workers(tmp_path) == 1
