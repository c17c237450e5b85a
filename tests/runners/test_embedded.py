"""With no address, the job server runs Flink or Spark itself."""

import numpy as np
import pytest

import shardwright as sw
from support import clusters, convert, tree, write_h5


@pytest.mark.parametrize("kind", [clusters.Flink, clusters.Spark], ids=lambda kind: kind.__name__)
def test_the_runner_s_name_is_enough(kind):
    source = sw.HDF5(write_h5("a.h5", id=np.arange(20)))
    convert(source, "here", shards=2)
    convert(source, "there", shards=2, beam_options=[f"--runner={kind.__name__}Runner", kind.fetched])
    assert tree("there") == tree("here")
