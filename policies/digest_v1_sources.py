"""Format data: the source text that version 1 function digests include. Never edit or call it.

A version 1 digest hashes the methods of each built-in policy class that a user's function
references, and the globals that those methods name. Verifying one requires that exact text,
including names, docstrings and comments. Names that the digest skips are left undefined.
"""

# ruff: noqa
# mypy: ignore-errors
# fmt: off

import json
import math
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


_erf = np.vectorize(math.erf, otypes=[np.float32])


def _elu(x: NDArray, alpha: float = 1.0) -> NDArray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def _softplus(x: NDArray) -> NDArray:
    return np.logaddexp(x, 0)


def _sigmoid(x: NDArray) -> NDArray:
    return np.exp(-_softplus(-x))


ACTIVATIONS: dict[str, Callable[[NDArray], NDArray]] = {
    "CELU": _elu,
    "ELU": _elu,
    "GELU": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "Hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Hardtanh": lambda x: np.clip(x, -1, 1),
    "Identity": lambda x: x,
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "SELU": lambda x: SELU_SCALE * _elu(x, SELU_ALPHA),
    "SiLU": lambda x: x * _sigmoid(x),
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tanh": np.tanh,
}


VERSION = 1


BLOCK = 2048  # Rows at a time: small enough to stay in the processor's cache.


class Scaling:
    def __call__(self, observations: NDArray) -> NDArray:
        scaled = np.subtract(observations, self.center, dtype=float)
        scaled /= self.scale
        scaled[np.isnan(scaled)] = 0
        return scaled.clip(-self.clip, self.clip, out=scaled).astype(np.float32)


class Network:
    def __call__(self, observations: NDArray) -> NDArray:
        choices = np.empty(len(observations), np.intp)
        for start in range(0, len(observations), BLOCK):
            block = slice(start, start + BLOCK)
            choices[block] = self.q_values(observations[block]).argmax(axis=1)
        return certain(choices, len(self.biases[-1]))

    def q_values(self, observations: NDArray) -> NDArray:
        """(rows, actions). They rank the actions, and are no estimate of any return."""
        if np.shape(observations)[1:] != self.scaling.center.shape:
            raise ValueError(
                f"It takes rows of {len(self.scaling.center)} features, and was given the shape "
                f"{np.shape(observations)}. Name its features in a policy card, or by --features."
            )
        values = self.scaling(observations)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = ACTIVATIONS[self.activation](values @ weight + bias)
        return values @ self.weights[-1] + self.biases[-1]

    def pack(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """Its arithmetic, without names or fingerprints, as JSON settings and arrays."""
        arrays = {
            "center": self.scaling.center,
            "scale": self.scaling.scale,
            "clip": np.array([self.scaling.clip], float),
        }
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            arrays |= {f"weight{layer}": weight, f"bias{layer}": bias}
        return {"activation": self.activation, "layers": len(self.weights)}, arrays

    def save(self, path: str | Path) -> None:
        """Write an .npz file of plain arrays, one of which is a JSON header."""
        settings, arrays = self.pack()
        header = {"version": VERSION, "features": self.features, "actions": self.actions}
        arrays |= {"header": np.array(json.dumps(header | settings)), "trained_on": self.trained_on}
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)


class Always:
    def __call__(self, observations: NDArray) -> NDArray:
        if self.action not in self.actions:
            raise ValueError(f"Called alone, {self} needs `actions` that include its action.")
        probabilities = np.zeros((len(observations), len(self.actions)))
        probabilities[:, self.actions.index(self.action)] = 1
        return probabilities


class Uniform:
    def __call__(self, observations: NDArray) -> NDArray:
        if not self.actions:
            raise ValueError("Called alone, Uniform needs the names of the `actions`.")
        return np.full((len(observations), len(self.actions)), 1 / len(self.actions))


class Logged:
    def __call__(self, observations: NDArray) -> NDArray:
        raise ValueError("It is known only through the log, so the tutor must run its own.")


class Columns:
    def __call__(self, observations: NDArray) -> NDArray:
        raise ValueError(
            f"It is known only through the log's columns {self.prefix}<action>, "
            "so the tutor must run its own."
        )


class Absent:
    def __call__(self, observations: NDArray) -> NDArray:
        raise ValueError(
            f"It is the function {self.function}, and a plan holds no code. Hand it in again, "
            "with --policy NAME=SPEC or Plan.load(path, policies={NAME: function})."
        )


class Declared:
    def __call__(self, observations: NDArray) -> NDArray:
        return self.policy(observations)


INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class Onnx:
    def __call__(self, observations: NDArray) -> NDArray:
        output = _run(_session(self.model), np.asarray(observations))
        if output.dtype.kind in "iu" and output.size == len(observations):
            return self._from_actions(output.ravel())
        if self.q_values and output.ndim == 2 and np.isfinite(output).all():
            return certain(output.argmax(axis=1), output.shape[1])
        return output

    def _from_actions(self, choices: NDArray) -> NDArray:
        unknown = choices[(choices < 0) | (choices >= len(self.actions))]
        if unknown.size:
            raise ValueError(
                f"It chose action {unknown[0]}, counting from 0, and the actions are "
                f"{list(self.actions)}. List all of its actions, in its order."
            )
        return certain(choices, len(self.actions))


def _run(session: Any, observations: NDArray) -> NDArray:
    """The first output. A model may fix its number of rows, as d3rlpy's do at 1."""
    (source,), output = session.get_inputs(), session.get_outputs()[0].name
    rows, features = source.shape
    if isinstance(features, int) and observations.shape[1:] != (features,):
        raise ValueError(
            f"It takes rows of {features} features, and was given the shape "
            f"{observations.shape}. Name its features in a policy card, or by --features."
        )
    if np.isnan(observations).any():
        raise ValueError("An observation has a gap, which ONNX would pass over. Fill it first.")
    size = rows if isinstance(rows, int) else len(observations)
    batches = np.resize(  # The last batch is filled up with the first rows.
        observations.astype(INPUT_TYPES[source.type]),
        (math.ceil(len(observations) / size), size, observations.shape[1]),
    )
    outputs = [np.atleast_1d(session.run([output], {source.name: batch})[0]) for batch in batches]
    return np.concatenate(outputs)[: len(observations)]


@lru_cache(maxsize=32)
def _session(model: bytes) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ValueError("ONNX needs an extra: pip install 'eduplanner[onnx]'.") from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Errors are raised, so there is no need to print them too.
    # A model may name files that hold its weights. Sent to an empty folder, it finds none.
    with tempfile.TemporaryDirectory() as empty:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", empty
        )
        try:
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no base class of their own.
            raise ValueError(
                "it is damaged, or keeps its weights in another file. Export it again as one "
                f"file (in torch, external_data=False). ONNX Runtime says: {error}"
            ) from error
    inputs = [(source.type, source.shape) for source in session.get_inputs()]
    if len(inputs) != 1 or inputs[0][0] not in INPUT_TYPES or len(inputs[0][1]) != 2:
        raise ValueError(
            f"its inputs are {inputs}. Export it with one, of (rows, features) floats."
        )
    return session


TOLERANCE = 1e-3  # How far from 1 a row may add up, as 0.3333 three times does.


class Candidate:
    def __call__(self, observations: ArrayLike) -> NDArray:
        """From (rows, features) to (rows, actions), both in the log's order."""
        observations = np.asarray(observations)
        if observations.shape[1:] != (len(self.features),):
            raise ValueError(
                f"Policy {self.name!r} takes observations of shape (rows, {len(self.features)}), "
                f"not {observations.shape}."
            )
        if self.runnable and not len(observations):
            return np.zeros((0, len(self.actions)))
        try:  # Taking columns copies them, so the policy cannot change the log.
            own = np.asarray(self.policy(observations.take(self.inputs, axis=1)), dtype=float)
        except Exception as error:  # The user's code may raise anything.
            cause = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"Policy {self.name!r} cannot be run. {cause}") from error
        probabilities = np.zeros((len(observations), len(self.actions)))
        probabilities[:, self.outputs] = self._checked(own, len(observations))
        return probabilities

    def _checked(self, own: NDArray, rows: int) -> NDArray:
        if own.shape != (rows, len(self.outputs)):
            raise ValueError(
                f"Policy {self.name!r} returned the shape {own.shape} for {rows} rows. It must "
                f"give each row a probability for each of {', '.join(self.settings['actions'])}."
            )
        totals = own.sum(axis=1, keepdims=True)
        valid = (own >= 0) & (np.abs(totals - 1) <= TOLERANCE)
        if not valid.all():
            mend = " If they are Q-values, set q_values = true in a policy card."
            raise ValueError(
                f"Policy {self.name!r} returned {own[valid.all(axis=1).argmin()].tolist()}, which "
                "are not probabilities: they must be 0 or more, and add up to 1."
                + (mend if self.kind == "onnx" else "")
            )
        return own / totals

    def pack(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """JSON and arrays for a plan's file, with no code, path or fingerprint."""
        return dict(self.settings), dict(self.arrays)


_session.__module__ = "policies.onnx_model"  # The digest includes the cache wrapper's attributes.
