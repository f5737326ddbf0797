"""Each kind of policy as JSON settings and arrays, which hold no code.

The string keys here and in `Network.pack` are stored names, hashed into each policy's `sha256`.
They must not change when a Python name does.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policies.fixed import Always, Columns, Logged, Uniform, UnresolvedFunction
from policies.hashing import compute_function_digest, get_function_name
from policies.interface import Policy
from policies.network import Network
from policies.onnx_model import Onnx


def pack_policy(policy: Policy) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """Serialize `policy` as JSON settings, which always include `kind`, and arrays."""
    match policy:
        case Always():
            return {"kind": "always", "action": policy.action}, {}
        case Uniform():
            return {"kind": "uniform"}, {}
        case Logged():
            return {"kind": "logged"}, {}
        case Columns():
            return {"kind": "columns", "prefix": policy.prefix}, {}
        case Network():
            settings, arrays = policy.pack()
            return {"kind": "network", **settings}, arrays
        case Onnx():
            model = np.frombuffer(policy.model, np.uint8)
            return {"kind": "onnx", "q_values": policy.q_values}, {"model": model}
        case UnresolvedFunction():
            return {"kind": "function", "function": policy.function, "digest": policy.digest}, {}
    return pack_policy(
        UnresolvedFunction(get_function_name(policy), compute_function_digest(policy))
    )


def unpack_policy(settings: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> Policy:
    """Invert `pack_policy`. A user's function is returned as an `UnresolvedFunction`."""
    match settings:
        case {"kind": "always", "action": str(action)}:
            return Always(action)
        case {"kind": "uniform"}:
            return Uniform()
        case {"kind": "logged"}:
            return Logged()
        case {"kind": "columns", "prefix": str(prefix)}:
            return Columns(prefix)
        case {"kind": "network"}:
            return Network.unpack(settings, arrays)
        case {"kind": "onnx", "q_values": bool(q_values)}:
            return Onnx(arrays["model"].tobytes(), q_values)
        case {"kind": "function", "function": str(function), "digest": str(digest)}:
            return UnresolvedFunction(function, digest)
    raise ValueError(f"its kind {settings.get('kind')!r} is unknown, or lacks its settings.")


def compute_sha256(settings: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> str:
    """Return the hexadecimal SHA-256 of a packed policy's `settings` and `arrays`."""
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    sha256 = hashlib.sha256(json.dumps([settings, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        sha256.update(arrays[name].tobytes())
    return sha256.hexdigest()
