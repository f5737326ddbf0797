"""Reading arrays from a pickle without executing it.

A pickle is a program that imports and calls whatever it names. Here every name resolves to an
inert `Record` of how it was called, and arrays are then built from the recorded bytes.
"""

import io
import math
import pickle
import pickletools
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policies.io.archive import read_zip_members

STORAGE_DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8"}


class Record(dict):
    """An inert placeholder for a pickled object, which holds the items set on it.

    Attributes:
        name: The name of the class or function.
        arguments: The arguments of the call.
        state: The value passed to `__setstate__`.
    """

    name: str
    arguments: tuple
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __init__(self, *arguments: Any) -> None:
        """Do not forward `arguments` to `dict`."""

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Record]:
        return type("Record", (Record,), {"name": name})

    def persistent_load(self, reference: Any) -> Any:
        return reference


def read_records(data: bytes) -> Any:
    """Unpickle `data`, substituting a `Record` for every non-primitive object."""
    # The unpickler allocates whatever a length or an index asks for, so check those first.
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
            raise pickle.UnpicklingError(f"index {argument} is out of range")
    return _InertUnpickler(io.BytesIO(data)).load()


def read_array(record: Record) -> NDArray:
    """Return the flattened values of the pickled NumPy array `record`."""
    if record.name == "_frombuffer":  # Pickle protocol 5.
        buffer, dtype = record.arguments[:2]
    else:
        _, _, dtype, _, buffer = record.state
    code, byte_order = dtype.arguments[0], dtype.state[1]
    return np.frombuffer(buffer, byte_order + code).astype(float)


def read_tensors(data: bytes) -> dict[str, NDArray]:
    """Return the arrays, by key, of the state dict that `torch.save` wrote as `data`."""
    members = {name.partition("/")[2]: member for name, member in read_zip_members(data).items()}
    tensors = {}
    for key, record in read_records(members["data.pkl"]).items():
        (_, storage, storage_key, _, _), offset, shape, strides = record.arguments[:4]
        if storage.name not in STORAGE_DTYPES:
            raise ValueError(f"{key} is a {storage.name}, not a plain layer. Export it to ONNX.")
        values = np.frombuffer(members[f"data/{storage_key}"], STORAGE_DTYPES[storage.name])[
            offset:
        ]
        if math.prod(shape) > len(values):
            raise pickle.UnpicklingError(f"{key} is larger than its storage")
        strides = [stride * values.itemsize for stride in strides]
        tensors[key] = np.ndarray(shape, values.dtype, values, strides=strides).astype(np.float32)
    return tensors
