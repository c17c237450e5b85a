"""Functions and tasks as bytes for a worker. Lambdas, closures and the code of a script or a notebook travel whole."""

import io
import marshal
import pickle
import sys
import threading
import types
import zlib
from typing import Any

import cloudpickle

# cloudpickle keeps its list of the modules to send whole in a global.
lock = threading.RLock()


def packed(value: Any) -> bytes:
    return zlib.compress(pickled(value), 1)


def unpacked(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))


def pickled(value: Any) -> bytes:
    file = io.BytesIO()
    dump(value, file)
    return file.getvalue()


def dump(value: Any, file: Any) -> None:
    with lock:
        pickler = _Pickler(file)
        try:
            pickler.dump(value)
        finally:
            for module in pickler.sent_whole:
                cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle names any loaded module, trusting that the worker can import it. This checks that first."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.sent_whole: list[types.ModuleType] = []
        self._checked = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # cloudpickle would drop its file's name, which an error must give.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.FunctionType | type) and value.__module__ not in self._checked:
            self._checked.add(value.__module__)
            module = sys.modules.get(value.__module__)
            if module is not None and not can_be_imported(module):
                cloudpickle.register_pickle_by_value(module)
                self.sent_whole.append(module)
        return super().reducer_override(value)


def can_be_imported(module: types.ModuleType) -> bool:
    """A module that was loaded from a path, as test runners and plug-in systems do it, cannot."""
    top = module.__name__.partition(".")[0]
    if top == "shardwright" or top in sys.stdlib_module_names or not getattr(module, "__file__", None):
        return True
    return any(finder.find_spec(top, None) for finder in sys.meta_path)
