"""A model that another library exported to ONNX, such as d3rlpy's `save_policy`."""

import math
import tempfile
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policies.interface import encode_one_hot
from policies.io.archive import read_model_file
from policies.stored_names import register_stored_names

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


@register_stored_names("Onnx", {"model": "model", "q_values": "q_values", "actions": "actions"})
@dataclass(frozen=True)
class Onnx:
    """A model of one (rows, features) input, whose first output is actions or probabilities.

    Attributes:
        model: The bytes of the file, weights included.
        q_values: Whether the output is instead a score for each action, of which the best is taken.
        actions: Names of the actions. A planner fills them in from its log.
    """

    model: bytes = field(repr=False)
    q_values: bool = False
    actions: tuple[str, ...] = ()

    @classmethod
    def load(cls, path: str | Path, *, q_values: bool = False) -> Self:
        """Read an .onnx file, and check that it can be run."""
        with read_model_file(path, "an ONNX model") as model:
            _load_session(model)
        return cls(model, q_values)

    def __call__(self, observations: NDArray) -> NDArray:
        output = _run_session(_load_session(self.model), np.asarray(observations))
        if output.dtype.kind in "iu" and output.size == len(observations):
            return self._encode_actions(output.ravel())
        if self.q_values and output.ndim == 2 and np.isfinite(output).all():
            return encode_one_hot(output.argmax(axis=1), output.shape[1])
        return output

    def _encode_actions(self, action_indices: NDArray) -> NDArray:
        unknown = action_indices[(action_indices < 0) | (action_indices >= len(self.actions))]
        if unknown.size:
            raise ValueError(
                f"It chose action {unknown[0]}, counting from 0, and the actions are "
                f"{list(self.actions)}. List all of its actions, in its order."
            )
        return encode_one_hot(action_indices, len(self.actions))


def _run_session(session: Any, observations: NDArray) -> NDArray:
    """Return the first output. A model may fix its batch size, as d3rlpy's do at 1."""
    (model_input,), output = session.get_inputs(), session.get_outputs()[0].name
    row_count, feature_count = model_input.shape
    if isinstance(feature_count, int) and observations.shape[1:] != (feature_count,):
        raise ValueError(
            f"It takes rows of {feature_count} features, and was given the shape "
            f"{observations.shape}. Name its features in a policy card, or by --features."
        )
    if np.isnan(observations).any():
        raise ValueError("An observation has a missing value, which ONNX ignores. Impute it first.")
    batch_size = row_count if isinstance(row_count, int) else len(observations)
    batches = np.resize(  # The last batch is padded with the first rows.
        observations.astype(INPUT_TYPES[model_input.type]),
        (math.ceil(len(observations) / batch_size), batch_size, observations.shape[1]),
    )
    outputs = [
        np.atleast_1d(session.run([output], {model_input.name: batch})[0]) for batch in batches
    ]
    return np.concatenate(outputs)[: len(observations)]


@lru_cache(maxsize=32)
def _load_session(model: bytes) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise ValueError("ONNX needs an extra: pip install 'eduplanner[onnx]'.") from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Errors are raised, so there is no need to print them too.
    # A model may reference external weight files. An empty directory prevents reading them.
    with tempfile.TemporaryDirectory() as empty_directory:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", empty_directory
        )
        try:
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no base class of their own.
            raise ValueError(
                "it is damaged, or keeps its weights in another file. Export it again as one "
                f"file (in torch, external_data=False). ONNX Runtime says: {error}"
            ) from error
    inputs = [(model_input.type, model_input.shape) for model_input in session.get_inputs()]
    if len(inputs) != 1 or inputs[0][0] not in INPUT_TYPES or len(inputs[0][1]) != 2:
        raise ValueError(
            f"its inputs are {inputs}. Export it with one, of (rows, features) floats."
        )
    return session
