"""Apache Beam, imported without the warnings about cloud connectors that it logs as it loads."""

import gc
import logging

_was_disabled, _handlers = logging.root.manager.disable, list(logging.root.handlers)
logging.disable(logging.WARNING)
_was_collecting = gc.isenabled()
gc.disable()  # Looking for garbage among its many new objects would take a quarter of the time.
try:
    import apache_beam as beam
    from apache_beam.metrics.metric import Metrics
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
    from apache_beam.transforms.window import GlobalWindows
finally:
    if _was_collecting:
        gc.enable()
    logging.disable(_was_disabled)
    # Those calls also give the root logger a handler, after which a user's basicConfig does nothing.
    logging.root.handlers[:] = _handlers

# Beam doubts that threads give parallelism. Ours release the GIL in NumPy, Arrow, zlib and file I/O.
logging.getLogger(FnApiRunner.__module__).addFilter(lambda record: "direct_num_workers" not in str(record.msg))

__all__ = ["FnApiRunner", "GlobalWindows", "Metrics", "PipelineOptions", "beam"]
