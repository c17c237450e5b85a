import shutil
import socket

import pytest

from support import clusters


@pytest.fixture(scope="session", autouse=True)
def _on_loopback_alone():
    """Flink, Spark and Prism listen on every interface, and run whatever they are sent."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("These tests need a network of their own: run `make test-runners`.", returncode=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", clusters.SHORT_LIVED)
        yield


def start(kind, request, tmp_path_factory):
    cluster = kind(tmp_path_factory.mktemp(kind.__name__))
    request.addfinalizer(lambda: request.session.testsfailed or shutil.rmtree(cluster.folder, ignore_errors=True))
    request.addfinalizer(cluster.stop)
    cluster.start()
    return cluster


@pytest.fixture(scope="module", params=[clusters.Flink, clusters.Spark, clusters.Prism], ids=lambda kind: kind.__name__)
def cluster(request, tmp_path_factory):
    return start(request.param, request, tmp_path_factory)


@pytest.fixture(scope="module")
def flink(request, tmp_path_factory):
    return start(clusters.Flink, request, tmp_path_factory)


@pytest.fixture(autouse=True)
def _no_job_server_is_left():
    yield
    assert clusters.find_job_servers() == []
