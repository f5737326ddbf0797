"""A Q-network's policy, run on NumPy alone and saved without pickle."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from policies.activations import ACTIVATIONS
from policies.interface import encode_one_hot
from policies.io.archive import read_model_file, read_zip_members
from policies.io.atomic import write_atomically
from policies.stored_names import register_stored_names

FORMAT_VERSION = 2  # Version 2 adds softmax policies and folds.
BATCH_SIZE = 2048  # In rows. Small enough to fit in the CPU cache.


@register_stored_names("Scaling", {"center": "center", "scale": "scale", "clip": "clip"})
@dataclass(frozen=True, eq=False)
class Scaling:
    """clip((x - center) / scale, ±clip), as in VecNormalize. NaN maps to 0.

    Attributes:
        center: (features,).
        scale: (features,), positive.
        clip: The maximum magnitude of a scaled value.
    """

    center: NDArray
    scale: NDArray
    clip: float = np.inf

    def __post_init__(self) -> None:
        if self.center.ndim != 1 or self.center.shape != self.scale.shape:
            raise ValueError("its scaling needs one center and one scale for each feature.")
        finite = np.isfinite(self.center).all() and np.isfinite(self.scale).all()
        if not (finite and (self.scale > 0).all() and self.clip > 0):
            raise ValueError("its scaling needs finite centers, and scales and a clip above 0.")

    def __call__(self, observations: NDArray) -> NDArray:
        scaled = np.subtract(observations, self.center, dtype=float)
        scaled /= self.scale
        scaled[np.isnan(scaled)] = 0
        return scaled.clip(-self.clip, self.clip, out=scaled).astype(np.float32)


class Fold(NamedTuple):
    """One fold of cross-fitting.

    Attributes:
        network: Trained as the full network was, but without the episodes of this fold.
        held_out: (students,), fingerprints of those episodes, on which `network` is evaluated.
    """

    network: "Network"
    held_out: NDArray


@register_stored_names(
    "Network",
    {
        "weights": "weights",
        "biases": "biases",
        "scaling": "scaling",
        "activation": "activation",
        "features": "features",
        "actions": "actions",
        "trained_on": "trained_on",
    },
    methods={"q_values": "q_values"},
)
@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Act on the Q-values of a multilayer perceptron: greedily, or by their softmax.

    Attributes:
        weights: (inputs, outputs) for each layer.
        biases: (outputs,) for each layer.
        scaling: From raw features to the first layer's inputs.
        activation: What follows every layer but the last: a class name in `torch.nn`.
        features: Names of its inputs, if known.
        actions: Names of its outputs, if known.
        trained_on: (students,), fingerprints of the logged episodes used for training.
        is_stochastic: Whether action probabilities are the softmax of the Q-values.
        folds: The networks that replace this one when it is evaluated on its training episodes.
    """

    weights: tuple[NDArray, ...]
    biases: tuple[NDArray, ...]
    scaling: Scaling
    activation: str = "ReLU"
    features: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    trained_on: NDArray = field(default_factory=lambda: np.empty(0, np.uint64))
    is_stochastic: bool = False
    folds: tuple[Fold, ...] = ()

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(
                f"its activation {self.activation} is not one of {', '.join(ACTIVATIONS)}. "
                "Export the model to ONNX instead."
            )
        if not self.weights:
            raise ValueError("it has no layers.")
        width = len(self.scaling.center)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            if bias.ndim != 1 or weight.shape != (width, bias.size):
                raise ValueError(f"a layer of shape {weight.shape} is given {width} inputs.")
            if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
                raise ValueError("some of its weights are not finite. Train it again.")
            width = bias.size

    def __repr__(self) -> str:
        widths = [len(self.scaling.center), *map(len, self.biases)]
        return f"Network({' -> '.join(map(str, widths))}, {self.activation})"

    def __call__(self, observations: NDArray) -> NDArray:
        q_values = np.empty((len(observations), len(self.biases[-1])))
        for start in range(0, len(observations), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            q_values[batch] = self.q_values(observations[batch])
        if not self.is_stochastic:
            return encode_one_hot(q_values.argmax(axis=1), q_values.shape[1])
        exponentials = np.exp(q_values - q_values.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def q_values(self, observations: NDArray) -> NDArray:
        """Return (rows, actions) Q-values. They rank actions, and do not estimate returns."""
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
        """Return the parameters as JSON settings and arrays, without names or fingerprints."""
        arrays = {
            "center": self.scaling.center,
            "scale": self.scaling.scale,
            "clip": np.array([self.scaling.clip], float),
        }
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            arrays |= {f"weight{layer}": weight, f"bias{layer}": bias}
        settings = {"activation": self.activation, "layers": len(self.weights)}
        if self.is_stochastic:  # Absent otherwise, so that a greedy network keeps its sha256.
            settings["softmax"] = True
        return settings, arrays

    @classmethod
    def unpack(
        cls, settings: Mapping[str, Any], arrays: Mapping[str, NDArray], **attributes: Any
    ) -> Self:
        """Deserialize the output of `pack`.

        Args:
            settings: The activation, the layer count and, if true, `softmax`.
            arrays: The scaling and layer parameters.
            **attributes: Other fields of the network.

        Returns:
            The network.
        """
        layers = range(settings["layers"])
        return cls(
            weights=tuple(arrays[f"weight{layer}"] for layer in layers),
            biases=tuple(arrays[f"bias{layer}"] for layer in layers),
            scaling=Scaling(arrays["center"], arrays["scale"], arrays["clip"].item()),
            activation=settings["activation"],
            is_stochastic=bool(settings.get("softmax")),
            **attributes,
        )

    def save(self, path: str | Path) -> None:
        """Write an .npz file to `path`: plain arrays, one of which is a JSON header.

        The file has the lowest format version that can represent the network.
        """
        settings, arrays = self.pack()
        header: dict[str, Any] = {"version": 1, "features": self.features, "actions": self.actions}
        if self.is_stochastic or self.folds:
            header |= {"version": FORMAT_VERSION, "folds": []}
        for index, fold in enumerate(self.folds):
            fold_settings, fold_arrays = fold.network.pack()
            header["folds"].append(fold_settings)
            fold_arrays["held_out"] = fold.held_out
            arrays |= {f"fold{index}/{name}": array for name, array in fold_arrays.items()}
        arrays |= {"header": np.array(json.dumps(header | settings)), "trained_on": self.trained_on}
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the file at `path`, written by `save`."""
        with read_model_file(path, "a policy saved by `eduplanner train`") as data:
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(member))
                for name, member in read_zip_members(data).items()
            }
            header = json.loads(arrays["header"].item())
            if header["version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(
                    f"its format is version {header['version']}, and this EduPlanner reads "
                    f"versions up to {FORMAT_VERSION}. Upgrade EduPlanner."
                )
            return cls.unpack(
                header,
                arrays,
                features=tuple(map(str, header["features"])),
                actions=tuple(map(str, header["actions"])),
                trained_on=arrays["trained_on"].astype(np.uint64, casting="safe"),
                folds=tuple(
                    _unpack_fold(settings, arrays, f"fold{index}/")
                    for index, settings in enumerate(header.get("folds", ()))
                ),
            )


def _unpack_fold(settings: Mapping[str, Any], arrays: Mapping[str, NDArray], prefix: str) -> Fold:
    """Deserialize the fold whose array names start with `prefix`."""
    arrays = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
    held_out = arrays["held_out"].astype(np.uint64, casting="safe")
    return Fold(Network.unpack(settings, arrays), held_out)
