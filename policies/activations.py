"""The activations of `torch.nn` at their default settings, in NumPy, by class name."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _compute_elu(x: NDArray, alpha: float = 1.0) -> NDArray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def _compute_softplus(x: NDArray) -> NDArray:
    return np.logaddexp(x, 0)


def _compute_sigmoid(x: NDArray) -> NDArray:
    return np.exp(-_compute_softplus(-x))


ACTIVATIONS: dict[str, Callable[[NDArray], NDArray]] = {
    "CELU": _compute_elu,
    "ELU": _compute_elu,
    "GELU": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "Hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Hardtanh": lambda x: np.clip(x, -1, 1),
    "Identity": lambda x: x,
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "Mish": lambda x: x * np.tanh(_compute_softplus(x)),
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "SELU": lambda x: SELU_SCALE * _compute_elu(x, SELU_ALPHA),
    "SiLU": lambda x: x * _compute_sigmoid(x),
    "Sigmoid": _compute_sigmoid,
    "Softplus": _compute_softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tanh": np.tanh,
}
