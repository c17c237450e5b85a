"""What is said before a job gets to Flink, Spark or Prism. tests/runners has the jobs that do."""

import os
import sys

import pytest

from support import cli, free_port, put, write_h5

HAS_JAVA = f"--job_server_java_launcher={sys.executable}"


def refused(*flags, status=2):
    return cli("convert", "hdf5", write_h5("a.h5", id=[1]), "-o", "out", "--", *flags, status=status).stderr


@pytest.mark.parametrize("runner", ["FlinkRunner", "spark", "apache_beam.runners.portability.flink_runner.FlinkRunner"])
def test_missing_java_is_found_before_any_work(runner, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "there is no command 'java' on this machine.\nInstall Java" in refused(f"--runner={runner}")
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("runner", "flag"), [("Flink", "--flink_master=127.0.0.1"), ("Spark", "--spark_master_url=spark://127.0.0.1")]
)
def test_a_wrong_address_is_found_before_any_work(runner, flag):
    assert f"No {runner} answers at " in refused(f"--runner={runner}Runner", f"{flag}:{free_port()}", HAS_JAVA)
    assert not os.path.exists("out")


def test_a_missing_jar_is_named():
    said = refused("--runner=SparkRunner", "--spark_job_server_jar=server.jar", HAS_JAVA)
    assert "--spark_job_server_jar names server.jar, which is no file" in said


def test_a_job_server_that_does_not_start_is_quoted():
    os.chmod(put("prism", "#!/bin/sh\necho made for another processor; exit 1"), 0o755)
    said = refused("--runner=PrismRunner", f"--prism_location={os.path.abspath('prism')}", status=1)
    assert "job server did not start. It said:\nmade for another processor" in said
