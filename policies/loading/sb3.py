"""Importing a Stable-Baselines3 model without importing torch or executing pickled code."""

import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from policies.io.archive import read_model_file, read_zip_members
from policies.io.safe_pickle import read_tensors
from policies.loading.vec_normalize import detect_normalization, get_scaling, load_scaling
from policies.network import Network, Scaling

Normalization: TypeAlias = str | Path | Literal[False] | None

FLATTEN_EXTRACTOR = "<class 'stable_baselines3.common.torch_layers.FlattenExtractor'>"
TORCH_CLASS_PATTERN = re.compile(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>")


@dataclass(frozen=True)
class Architecture:
    """The layout of the state dict of an `MlpPolicy`.

    Attributes:
        layer_pattern: Matches the names of the linear layers that choose the action.
        ignored_prefixes: Prefixes of the layers that only training uses.
        default_activation: The activation if `policy_kwargs` has no `activation_fn`.
        is_off_policy: Whether the algorithm stores transitions in a replay buffer.
    """

    layer_pattern: str
    ignored_prefixes: tuple[str, ...]
    default_activation: str
    is_off_policy: bool


DQN = Architecture(r"q_net\.q_net\.\d+", ("q_net_target.",), "ReLU", is_off_policy=True)
QR_DQN = Architecture(
    r"quantile_net\.quantile_net\.\d+", ("quantile_net_target.",), "ReLU", is_off_policy=True
)
ACTOR_CRITIC = Architecture(
    r"mlp_extractor\.policy_net\.\d+|action_net",
    ("mlp_extractor.value_net.", "value_net."),
    "Tanh",
    is_off_policy=False,
)
ARCHITECTURES = {  # By the module of the policy class.
    "stable_baselines3.dqn.policies": DQN,
    "sb3_contrib.qrdqn.policies": QR_DQN,
    "stable_baselines3.common.policies": ACTOR_CRITIC,
}


def load_sb3(path: str | Path, normalize: Normalization = None) -> Network:
    """Load a saved DQN, QR-DQN, PPO or A2C.

    Args:
        path: The file written by the model's `save`.
        normalize: The file written by `VecNormalize.save`, or False if the model takes raw
            observations. If None, a model that may have used VecNormalize is refused.

    Returns:
        The policy of `predict(deterministic=True)`.
    """
    scaling = load_scaling(normalize) if normalize else None
    with read_model_file(path, "a Stable-Baselines3 model") as data:
        members = read_zip_members(data)
        if "plan.json" in members:
            raise ValueError(
                "it is an EduPlanner plan, not a policy. Give one of the plan's candidates, such "
                "as FILE.npz, or pass the plan to a command that takes one, such as `assign`."
            )
        if normalize is None:
            _check_raw_observations(
                members,
                f'Give a policy card FILE.toml with the lines policy = "{Path(path).name}" and '
                'normalize = "vecnormalize.pkl", or normalize = false',
            )
        return _read_network(members, scaling)


def from_sb3(model: Any, *, normalize: Normalization = None) -> Network:
    """Convert an in-memory DQN, QR-DQN, PPO or A2C.

    Args:
        model: A model with an `MlpPolicy` and discrete actions.
        normalize: The file written by `VecNormalize.save`, or False if the model takes raw
            observations. If None, the VecNormalize of the model's env is used, and a model that
            may have been separated from one is refused.

    Returns:
        The policy of `predict(deterministic=True)`, which takes raw observations.
    """
    file = io.BytesIO()
    model.save(file)
    members = read_zip_members(file.getvalue())
    scaling = load_scaling(normalize) if normalize else None
    try:
        if normalize is None and (env := model.get_vec_normalize_env()) is not None:
            _find_architecture(json.loads(members["data"]))  # A Dict space has no single scaling.
            scaling = get_scaling(env)
        elif normalize is None:
            _check_raw_observations(
                members, 'Pass normalize="vecnormalize.pkl", or normalize=False'
            )
        return _read_network(members, scaling)
    except ValueError as error:
        raise ValueError(f"This {type(model).__name__} cannot be converted: {error}") from error


def build_network(
    tensors: Mapping[str, NDArray],
    scaling: Scaling | None,
    activation: str = "ReLU",
    architecture: Architecture = DQN,
) -> Network:
    """Build a network from the state dict of an `MlpPolicy`.

    Args:
        tensors: The state dict, as arrays.
        scaling: The input normalization, or None for the identity.
        activation: A class name in `torch.nn`.
        architecture: The layout of `tensors`.

    Returns:
        The policy that takes the action of the highest output.
    """
    keys = [key for key in tensors if not key.startswith(architecture.ignored_prefixes)]
    for key in keys:
        if not re.fullmatch(rf"({architecture.layer_pattern})\.(weight|bias)", key):
            raise ValueError(f"its layer {key} is not a plain one. Export it to ONNX instead.")
    weights = tuple(tensors[key].T.copy() for key in keys if key.endswith("weight"))
    biases = tuple(tensors[key].copy() for key in keys if key.endswith("bias"))
    feature_count = len(weights[0])
    scaling = scaling or Scaling(np.zeros(feature_count), np.ones(feature_count))
    if len(scaling.center) != feature_count:
        raise ValueError(
            f"it takes {feature_count} features, and its normalization has {len(scaling.center)}. "
            "Give the VecNormalize file that was saved with it."
        )
    return Network(weights, biases, scaling, activation)


def _read_network(members: Mapping[str, bytes], scaling: Scaling | None) -> Network:
    settings = json.loads(members["data"])
    architecture = _find_architecture(settings)
    activation = settings["policy_kwargs"].get("activation_fn", architecture.default_activation)
    if match := TORCH_CLASS_PATTERN.fullmatch(activation):
        activation = match[1]
    network = build_network(read_tensors(members["policy.pth"]), scaling, activation, architecture)
    if architecture is QR_DQN:
        return _average_quantiles(network, int(settings["action_space"]["n"]))
    return network


def _average_quantiles(network: Network, action_count: int) -> Network:
    """Reduce (quantiles, actions) outputs to Q-values: a mean of linear outputs is linear."""
    weight, bias = (
        array.reshape(*array.shape[:-1], -1, action_count).mean(-2, float).astype(np.float32)
        for array in (network.weights[-1], network.biases[-1])
    )
    return replace(
        network, weights=(*network.weights[:-1], weight), biases=(*network.biases[:-1], bias)
    )


def _find_architecture(settings: Mapping[str, Any]) -> Architecture:
    """Return the architecture in SB3's JSON `settings`, or raise ValueError if unsupported."""
    module = settings["policy_class"]["__module__"]
    extractor = settings["policy_kwargs"].get("features_extractor_class", FLATTEN_EXTRACTOR)
    space, action_type = settings["observation_space"], settings["action_space"][":type:"]
    if not action_type.endswith(".Discrete'>"):
        raise ValueError(f"its action space is {action_type}, and a policy needs a Discrete one.")
    if module not in ARCHITECTURES:
        problem = (
            f"its policy comes from {module}, and only the MlpPolicy of DQN, QR-DQN, PPO and A2C "
            "is read"
        )
    elif extractor != FLATTEN_EXTRACTOR:
        problem = f"its features extractor {extractor} is unknown"
    elif not space[":type:"].endswith((".Box'>", ".MultiBinary'>")) or len(space["_shape"]) > 2:
        problem = f"its observations, {space[':type:']}, are not a row of numbers"
    else:
        return ARCHITECTURES[module]
    raise ValueError(f"{problem}. Export it to ONNX instead.")


def _check_raw_observations(members: Mapping[str, bytes], remedy: str) -> None:
    """Raise ValueError, with the advice `remedy`, if the model may have used VecNormalize."""
    settings = json.loads(members["data"])
    if reason := detect_normalization(settings, _find_architecture(settings).is_off_policy):
        raise ValueError(
            f"{reason}, and a model holds no normalization statistics. {remedy} if it was trained "
            "on raw observations."
        )
