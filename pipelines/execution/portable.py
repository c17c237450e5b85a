"""Flink, Spark and Prism: the options that a user need not give, and the job server that takes a pipeline to them.

Beam would start a job server itself. But that works only on the main thread, leaves one running for each pipeline, and
on Ctrl-C stops it before it could pass on a cancel. So each launch has one of ours, which ends with it.
"""

import json
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import urllib.request
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any

from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer, FlinkRunner
from apache_beam.runners.portability.prism_runner import PrismJobServer
from apache_beam.runners.portability.spark_runner import SparkJarJobServer

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.pipelines.execution import harness

_SPARK_ATTEMPTS = 4  # Of each task on this machine, as on a cluster.
_REQUEST_SECONDS = 30
_POLL_SECONDS = 0.2
_LAST_LINES = 5
# Nothing is written to the input, which closes when the driver ends, however that happens.
_UNTIL_INPUT_CLOSES = 'exec 3<&0; (read _ <&3; kill -TERM 0) >/dev/null 2>&1 & exec "$@"'
# Else all slots of a Flink job must be free at once.
_BLOCKING = "--execution_mode_for_batch=BATCH_FORCED"
_CANNOT_START = re.compile(r"IOException: .*error[=:] ?(2|13)\b")  # Java does not pass on which command it was.
_log = logging.getLogger(__name__)

# Beam warns of this option before it has asked the job server, which knows it.
logging.getLogger(PipelineOptions.__module__).addFilter(lambda record: _BLOCKING not in record.getMessage())


class Engine:
    """A runner that needs nothing from us, such as Dataflow. Making one checks what can be, before any work is done.

    Args:
        flags: The user's. They outrank all that is supplied here.
        workers: How many to run, if the runner is on this machine.

    Attributes:
        retries_tasks: False if one failed task, or one lost machine, ends the whole pipeline.
    """

    retries_tasks = True

    def __init__(self, flags: Sequence[str], workers: int) -> None:
        self._flags, self._workers = list(flags), workers
        self._given = PipelineOptions(self._flags).get_all_options(drop_default=True)

    @contextmanager
    def serving(self, tasks: int, folder: str) -> Iterator[list[str]]:
        """The flags for one launch, whose largest stage has so many tasks. Every worker sees `folder`."""
        yield self._flags

    def advise(self, cause: str) -> str:
        """What to do about a job that failed with this message, if that is known."""
        return ""


class Prism(Engine):
    retries_tasks = False

    @contextmanager
    def serving(self, tasks: int, folder: str) -> Iterator[list[str]]:
        if "job_endpoint" in self._given:
            yield self._flags
            return
        with _job_server(PrismJobServer(PipelineOptions(self._flags)), "--prism_location") as endpoint:
            yield [*_supply_environment(self._given), *self._flags, endpoint]


class _OnJava(Engine):
    """What Flink and Spark share: a job server in a jar, and machines that must start Python."""

    _name: str
    _server: type[Any]

    def __init__(self, flags: Sequence[str], workers: int) -> None:
        super().__init__(flags, workers)
        self._needs_server = not self._given.keys() & {"job_endpoint", f"{self._name}_submit_uber_jar"}
        java = self._given.get("job_server_java_launcher", "java")
        if self._needs_server and not shutil.which(java):
            raise UsageError(
                f"A job goes to {self._name.title()} through Java, and there is no command {java!r} on this machine.\n"
                "Install Java 17, or name it with --job_server_java_launcher."
            )
        jar = self._given.get(f"{self._name}_job_server_jar")
        if jar and "://" not in jar and not os.path.isfile(jar):
            raise UsageError(f"--{self._name}_job_server_jar names {jar}, which is no file.")

    def _supply(self, tasks: int) -> list[str]:
        """The flags of this runner that can be known."""
        raise NotImplementedError

    def advise(self, cause: str) -> str:
        if not _CANNOT_START.search(cause):
            return ""
        return (
            f"{self._name.title()} could not start a command. Install shardwright on each of its machines, with "
            f"{harness.COMMAND} on its PATH, or give that command's path as --environment_options=process_command=PATH."
        )

    @contextmanager
    def serving(self, tasks: int, folder: str) -> Iterator[list[str]]:
        # 0 is a Python process for each core. By default all tasks of a machine would share one.
        flags = ["--sdk_worker_parallelism=0", *_supply_environment(self._given), *self._supply(tasks), *self._flags]
        if not self._needs_server:
            yield flags
            return
        with tempfile.TemporaryDirectory(prefix="shardwright-", ignore_cleanup_errors=True) as own:
            # A container fetches files from this folder. Java cannot open the URLs that we can.
            artifacts = os.path.join(own if storage.is_remote(folder) else folder, "artifacts")
            local = [f"--artifacts_dir={artifacts}", f"--job_server_jvm_property=-Djava.io.tmpdir={own}"]
            server = self._server(PipelineOptions([*local, *flags]))
            with _job_server(server, f"--{self._name}_job_server_jar") as endpoint:
                yield [*flags, endpoint]


class Flink(_OnJava):
    _name, _server = "flink", FlinkJarJobServer
    retries_tasks = False  # Only if the cluster is set up for it. Beam's option does not reach a batch job.

    def __init__(self, flags: Sequence[str], workers: int) -> None:
        super().__init__(flags, workers)
        self._master = FlinkRunner.add_http_scheme(self._given.get("flink_master", "[auto]")).rstrip("/")
        self._is_remote = self._master.startswith("http")
        self._supply(1)  # For its checks.

    def _supply(self, tasks: int) -> list[str]:
        if not self._is_remote or {"parallelism", "flink_version"} <= self._given.keys():
            return [_BLOCKING, f"--parallelism={min(self._workers, tasks)}"]
        try:
            overview = self._request("GET", "overview")
            slots, version = overview["slots-total"], ".".join(overview["flink-version"].split(".")[:2])
        except (OSError, HTTPException, ValueError, KeyError) as error:
            raise UsageError(
                f"No Flink answers at {self._master} ({str(getattr(error, 'reason', error)).strip()}).\n"
                "--flink_master is the address of its web page, such as HOST:8081."
            ) from error
        if not slots and "parallelism" not in self._given:
            raise UsageError(
                f"The Flink at {self._master} has no task manager.\n"
                "Start one or, if it starts them on demand, give the number of slots as --parallelism."
            )
        flags, known = [_BLOCKING, f"--parallelism={min(slots, tasks)}"], FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
        if version in known:
            return [*flags, f"--flink_version={version}"]
        if self._given.keys() & {"flink_version", "flink_job_server_jar", "job_endpoint"}:
            return flags
        raise UsageError(
            f"{self._master} runs Flink {version}, and the installed Beam works with {', '.join(known)}.\n"
            "Install a version of apache-beam that has this one."
        )

    @contextmanager
    def serving(self, tasks: int, folder: str) -> Iterator[list[str]]:
        name = f"{self._given.get('job_name', 'shardwright')}-{uuid.uuid4().hex[:12]}"
        try:
            with super().serving(tasks, folder) as flags:
                yield [*flags, f"--job_name={name}"]
        finally:
            if self._is_remote:
                with suppress(OSError):  # Its tasks still see that the job was stopped.
                    self._cancel(name)

    def _cancel(self, name: str) -> None:
        """Returns when no job of this name runs. Beam's own cancel only stops waiting for it."""
        while running := [
            job["jid"]
            for job in self._request("GET", "jobs/overview")["jobs"]
            if job["name"] == name and job["end-time"] < 0
        ]:
            for job in running:
                self._request("PATCH", f"jobs/{job}?mode=cancel")
            time.sleep(_POLL_SECONDS)

    def _request(self, method: str, path: str) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # As the job server goes.
        request = urllib.request.Request(f"{self._master}/{path}", method=method)
        with direct.open(request, timeout=_REQUEST_SECONDS) as response:
            return json.load(response)


class Spark(_OnJava):
    """The job server is Spark's driver, so the executors end with it."""

    _name, _server = "spark", SparkJarJobServer

    def __init__(self, flags: Sequence[str], workers: int) -> None:
        super().__init__(flags, workers)
        scheme, _, masters = self._given.get("spark_master_url", "").partition("://")
        if self._needs_server and scheme == "spark" and not any(map(_is_listening, masters.split(","))):
            raise UsageError(
                f"No Spark answers at {masters}.\n"
                "--spark_master_url is the address on its master's web page, such as spark://HOST:7077."
            )

    def _supply(self, tasks: int) -> list[str]:
        return [
            "--job_name=shardwright",
            f"--spark_master_url=local[{self._workers},{_SPARK_ATTEMPTS}]",
            # The default is the number of cores that have joined by then, which is often none.
            f"--job_server_jvm_property=-Dspark.default.parallelism={tasks}",
            "--environment_cache_millis=60000",  # Else Python starts again for each task.
        ]


def choose_engine(runner: str, flags: Sequence[str], workers: int) -> Engine:
    """`runner` is any of Beam's spellings, in lower case."""
    engines: dict[str, type[Engine]] = {"flink": Flink, "spark": Spark, "prism": Prism}
    return engines.get(runner.rpartition(".")[2].removesuffix("runner"), Engine)(flags, workers)


def _supply_environment(given: Mapping[str, Any]) -> list[str]:
    """Beam would take its own container, which lacks this package, or threads of the driver, which no cancel ends."""
    if "environment_config" in given or given.get("environment_type", "PROCESS") != "PROCESS":
        return []
    named = any(each.startswith("process_command=") for each in given.get("environment_options", ()))
    command = [] if named else [f"--environment_options=process_command={harness.COMMAND}"]
    return ["--environment_type=PROCESS", *command]


def _is_listening(address: str) -> bool:
    host, _, port = address.rstrip("/").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _REQUEST_SECONDS).close()
    except (OSError, ValueError, OverflowError):
        return False
    return True


@contextmanager
def _job_server(server: Any, flag: str) -> Iterator[str]:
    """Run the command of one of Beam's job servers, and give the flag that sends a pipeline there.

    Args:
        flag: The one that names the server's file. Without it, Beam downloads that.
    """
    try:
        command, endpoint = server.subprocess_cmd_and_endpoint()
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(f"Beam could not get its job server: {error}\nName a copy of it with {flag}.") from error
    # With no cluster it starts the workers itself, and they should find what the driver does.
    paths = {"PATH": [sysconfig.get_path("scripts"), *os.get_exec_path()], "PYTHONPATH": sys.path}
    process = subprocess.Popen(
        ["sh", "-c", _UNTIL_INPUT_CLOSES, "sh", *map(str, command)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=os.environ | {name: os.pathsep.join(folders) for name, folders in paths.items()},
        start_new_session=True,  # The terminal's Ctrl-C is the driver's to handle.
    )
    last: deque[str] = deque(maxlen=_LAST_LINES)
    reader = threading.Thread(target=_log_output, args=(process.stdout, last), daemon=True)
    reader.start()
    try:
        while not _is_listening(endpoint):
            if process.poll() is not None:
                reader.join(_REQUEST_SECONDS)
                raise DataError(f"Beam's job server did not start. It said:\n{''.join(last).rstrip()}")
            time.sleep(_POLL_SECONDS)
        yield f"--job_endpoint={endpoint}"
    finally:
        assert process.stdin is not None
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_REQUEST_SECONDS)
        process.kill()
        process.wait()


def _log_output(output: Any, last: deque[str]) -> None:
    with output:
        for line in output:
            _log.info("%s", line.rstrip())
            last.append(line)
