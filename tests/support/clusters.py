"""Standalone Flink and Spark, each with two machines' worth of processes, from what `make test-runners` has fetched."""

import json
import os
import re
import subprocess
import sysconfig
import urllib.request
from contextlib import suppress

import psutil

from shardwright.pipelines.execution.runner import running
from support import ROOT, free_port, is_listening, put, wait_until

FETCHED = ROOT / "build" / "runners"
# These JVMs live for a minute, so the optimising compiler and a parallel collector would only take the cores.
SHORT_LIVED = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
PATIENCE = 300


def read_json(url):
    """Empty while the server is starting."""
    with suppress(OSError, ValueError), urllib.request.urlopen(url, timeout=PATIENCE) as response:
        return json.load(response)
    return {}


def run_tasks(flags, function, count):
    with running(beam_options=flags, quiet=True) as runner:
        runner.scratch = os.path.abspath("scratch")
        return runner.map("Working", function, range(count))


def find_job_servers():
    """Those that were started in the current folder, whose parent may have gone."""
    return [
        process
        for process in psutil.process_iter(["cwd", "name"])
        if process.info["cwd"] == os.getcwd() and process.info["name"] in ("java", "prism")
    ]


class Cluster:
    """Processes that log to files in `folder`.

    Attributes:
        port: Where it takes jobs.
        fetched: The flag for the file that Beam would download.
    """

    def __init__(self, folder):
        self.folder, self.port, self.processes = folder, free_port(), []

    @property
    def flags(self):
        """Those of the manual's recipe."""
        (recipe,) = re.findall(rf" -- (--runner={type(self).__name__}Runner.*)", (ROOT / "docs/scale.md").read_text())
        return [*re.sub(r"HOST:\d+", f"127.0.0.1:{self.port}", recipe).split(), self.fetched]

    def spawn(self, name, *command, **variables):
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        with open(self.folder / f"{name}-{len(self.processes)}.log", "w") as log:
            environment = os.environ | {"PATH": path} | variables
            process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=self.folder, env=environment)
        self.processes.append(process)
        return process

    def start(self):
        """Returns when it takes jobs."""

    def is_idle(self):
        return True

    def stop(self):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                for each in [process, *process.children(recursive=True)]:
                    each.kill()
            process.wait()


class Prism(Cluster):
    fetched = f"--prism_location={FETCHED / 'prism'}"


class Flink(Cluster):
    fetched = f"--flink_job_server_jar={FETCHED / 'flink' / 'job-server.jar'}"

    def start(self):
        settings = {
            "jobmanager.rpc.address": "127.0.0.1",
            "jobmanager.rpc.port": free_port(),
            "rest.port": self.port,
            "io.tmp.dirs": self.folder,
            "web.tmpdir": self.folder,
            "heartbeat.interval": "2s",  # So that a test does not wait long for a death to be noticed.
            "blob.service.cleanup.interval": 2,  # Each job brings 170 MB of jars.
            # Flink's start scripts would work these out.
            "taskmanager.cpu.cores": 1,
            "taskmanager.memory.task.heap.size": "512m",
            "taskmanager.memory.managed.size": "128m",
            "taskmanager.memory.network.min": "64m",
            "taskmanager.memory.network.max": "64m",
            "taskmanager.memory.task.off-heap.size": "128m",
            "taskmanager.memory.framework.heap.size": "128m",
            "taskmanager.memory.framework.off-heap.size": "128m",
            "taskmanager.memory.jvm-metaspace.size": "256m",
            "taskmanager.memory.jvm-overhead.min": "192m",
            "taskmanager.memory.jvm-overhead.max": "192m",
        }
        put(self.folder / "config.yaml", "".join(f"{key}: {value}\n" for key, value in settings.items()))
        self._java("jobmanager", "entrypoint.StandaloneSessionClusterEntrypoint")
        self.add_task_manager()
        self.add_task_manager()
        self.wait_for_task_managers(2)

    def add_task_manager(self):
        self._java("taskmanager", "taskexecutor.TaskManagerRunner")

    def wait_for_task_managers(self, count):
        wait_until(lambda: self.ask("overview").get("taskmanagers") == count, PATIENCE, pause=0.5)

    def ask(self, path):
        return read_json(f"http://127.0.0.1:{self.port}/{path}")

    def last_job(self):
        return max(self.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])

    def cancel_last_job(self):
        url = f"http://127.0.0.1:{self.port}/jobs/{self.last_job()['jid']}?mode=cancel"
        read_json(urllib.request.Request(url, method="PATCH"))

    def is_idle(self):
        return self.ask("overview")["jobs-running"] == 0

    def _java(self, name, main):
        jars = FETCHED / "flink-home" / "lib" / "*"
        opened = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "util", "nio")]
        logs = "-Dorg.apache.logging.log4j.level=INFO"
        self.spawn(name, "java", logs, *opened, "-cp", jars, f"org.apache.flink.runtime.{main}", "-c", self.folder)


class Spark(Cluster):
    fetched = f"--spark_job_server_jar={FETCHED / 'spark' / 'job-server.jar'}"

    def start(self):
        self.page, master = free_port(), f"spark://127.0.0.1:{self.port}"
        self._class("master", "master.Master", "--host", "127.0.0.1", "--port", self.port, "--webui-port", self.page)
        wait_until(lambda: is_listening(self.page), PATIENCE)
        for number in range(2):
            self._class("worker", "worker.Worker", "--cores", 1, "--work-dir", f"work-{number}", master)
        wait_until(lambda: self.ask().get("aliveworkers") == 2, PATIENCE, pause=0.5)

    def ask(self):
        return read_json(f"http://127.0.0.1:{self.page}/json/")

    def is_idle(self):
        return self.ask()["activeapps"] == []

    def _class(self, name, main, *arguments):
        home = FETCHED / "spark-home"
        command = ["bash", home / "bin" / "spark-class", f"org.apache.spark.deploy.{main}", *map(str, arguments)]
        tidy = {"enabled": "true", "interval": 2, "appDataTtl": 1}  # Each job brings 275 MB of jars to each worker.
        self.spawn(
            name,
            *command,
            SPARK_HOME=str(home),
            SPARK_LOCAL_DIRS=str(self.folder),
            SPARK_SCALA_VERSION="2.12",
            SPARK_WORKER_OPTS=" ".join(f"-Dspark.worker.cleanup.{key}={value}" for key, value in tidy.items()),
        )
