"""The command `shardwright-worker`, which Flink, Spark and Prism start to run the Python of a pipeline.

It takes the place of Beam's container, and installs nothing: the pipeline runs on the packages that are beside it.
"""

import argparse
import os
import threading
import time

from shardwright.pipelines.execution import own_process

COMMAND = "shardwright-worker"


def main() -> None:
    parser = argparse.ArgumentParser(COMMAND, description="A Beam runner starts this for each Python worker.")
    parser.add_argument("--id", required=True, type=lambda text: text.strip("'"))  # Prism quotes it.
    parser.add_argument("--provision_endpoint", required=True)
    given, _ = parser.parse_known_args()
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    own_process.claim()

    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format

    with grpc.insecure_channel(given.provision_endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        info = service.GetProvisionInfo(request, metadata=[("worker_id", given.id)]).info
    os.environ.update(
        WORKER_ID=given.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(info.pipeline_options),
        CONTROL_API_SERVICE_DESCRIPTOR=str(info.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=str(info.logging_endpoint),
    )
    sdk_worker_main.main([])


def _end_with_parent(parent: int) -> None:
    """Beam would finish the task of a task manager that was killed, while another worker does it again."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
