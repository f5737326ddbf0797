"""Reading the statistics of Stable-Baselines3's VecNormalize, and detecting that they are missing.

A model's zip holds neither the statistics nor a flag. Its only traces are two attributes:

| Training | `_last_original_obs` | `_last_obs` |
|---|---|---|
| On-policy, no VecNormalize | None | Last observation |
| On-policy, VecNormalize | First observation | Last observation, normalized |
| Off-policy, no VecNormalize | Previous observation | Last observation |
| Off-policy, VecNormalize | Last observation | Last observation, normalized |

`load(path, env)` and `set_env` set `_last_obs` to None, and keep `_last_original_obs`.
"""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policies.io.archive import read_model_file
from policies.io.safe_pickle import read_array, read_records
from policies.network import Scaling


def load_scaling(path: str | Path) -> Scaling | None:
    """Read the file that `VecNormalize.save` wrote. Return None if `norm_obs` is off."""
    with read_model_file(path, "the file of VecNormalize.save") as data:
        env = read_records(data).state
        if not env["norm_obs"]:
            return None
        mean, variance = (read_array(env["obs_rms"].state[key]) for key in ("mean", "var"))
        return _build_scaling(mean, variance, env["epsilon"], env["clip_obs"])


def get_scaling(env: Any) -> Scaling | None:
    """Return the scaling of the in-memory VecNormalize `env`, or None if `norm_obs` is off."""
    if not env.norm_obs:
        return None
    return _build_scaling(env.obs_rms.mean, env.obs_rms.var, env.epsilon, env.clip_obs)


def detect_normalization(settings: Mapping[str, Any], is_off_policy: bool) -> str | None:
    """Find a reason not to run a model on raw observations.

    Args:
        settings: The JSON member `data` of the model's zip.
        is_off_policy: Whether the algorithm stores transitions in a replay buffer.

    Returns:
        The reason, as a clause of an error message, or None if there is none.
    """
    if settings.get("_last_original_obs") is None:
        return None
    if not is_off_policy:
        return "it was trained under VecNormalize"
    if settings.get("_last_obs") is None:
        return (
            "it was given a new env after training, which erased the only record of whether it "
            "was trained under VecNormalize"
        )

    def read_setting(key: str) -> Any:
        return read_records(base64.b64decode(settings[key][":serialized:"]))

    space = read_setting("observation_space").state
    low, high = (read_array(space[key]) for key in ("low", "high")) if "low" in space else (0, 1)
    raw, inputs = (
        read_array(read_setting(key)).reshape(-1, np.prod(space["_shape"]))
        for key in ("_last_original_obs", "_last_obs")
    )

    def is_within_bounds(rows: NDArray) -> bool:
        return bool(((low <= rows) & (rows <= high)).all())

    if is_within_bounds(raw) and not is_within_bounds(inputs):
        return "its last input lies outside its observation space, as under VecNormalize"
    if _is_rescaled(raw, inputs):
        return "its last inputs are rescaled observations, as under VecNormalize"
    return None


def _is_rescaled(raw: NDArray, inputs: NDArray) -> bool:
    """Return whether each column of (envs, features) `inputs` is affine in that of `raw`.

    Any two points lie on a line, so only columns with three distinct values count.
    """
    columns = [
        (raw_column, input_column)
        for raw_column, input_column in zip(raw.T, inputs.T, strict=True)
        if min(len(set(raw_column)), len(set(input_column))) >= 3
    ]
    has_new_scale = any(not np.isclose(x.std(), y.std(), rtol=1e-3) for x, y in columns)
    return has_new_scale and all(np.corrcoef(x, y)[0, 1] > 1 - 1e-9 for x, y in columns)


def _build_scaling(mean: NDArray, variance: NDArray, epsilon: float, clip: float) -> Scaling:
    return Scaling(mean.flatten(), np.sqrt(variance.ravel() + epsilon), float(clip))
