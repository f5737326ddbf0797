"""Ridge regression: cross-fitted predictions, and nearly unpenalized least squares."""

import numpy as np
from numpy.typing import NDArray

PENALTY_GRID = np.append(np.logspace(-4, 1.5, 12), 1e9)  # Per row, on standardized inputs.


def cross_fit_ridge(inputs: NDArray, responses: NDArray, folds: NDArray) -> tuple[NDArray, NDArray]:
    """Predict each fold from the others, with the penalty that predicts each response best.

    Args:
        inputs: (rows, inputs), standardized. An input on a smaller scale is penalized more.
        responses: (rows, responses).
        folds: (rows,) fold indices.

    Returns:
        (rows, responses) predictions, and (inputs, responses) coefficients averaged over folds.
    """
    intercepts = responses.mean(axis=0)
    responses = responses - intercepts
    masks = [folds == fold for fold in np.unique(folds)]
    means = inputs.mean(axis=0)

    def center_fold(mask: NDArray) -> NDArray:
        block = inputs.compress(mask, axis=0)
        block -= means
        return block.astype(np.float32, copy=False)

    grams = np.empty((len(masks), inputs.shape[1], inputs.shape[1]))
    moments = np.empty((len(masks), inputs.shape[1], responses.shape[1]))
    for fold, mask in enumerate(masks):
        block = center_fold(mask)
        grams[fold], moments[fold] = block.T @ block, block.T @ responses[mask].astype(np.float32)

    coefficients = np.empty((len(masks), inputs.shape[1], len(PENALTY_GRID), responses.shape[1]))
    predictions = np.empty((len(inputs), len(PENALTY_GRID), responses.shape[1]), np.float32)
    for fold, mask in enumerate(masks):
        eigenvalues, eigenvectors = np.linalg.eigh(grams.sum(axis=0) - grams[fold])
        rotated = eigenvectors.T @ (moments.sum(axis=0) - moments[fold])
        divisors = eigenvalues.clip(min=0)[:, None] + len(inputs) * PENALTY_GRID
        coefficients[fold] = np.tensordot(eigenvectors, rotated[:, None] / divisors[..., None], 1)
        predictions[mask] = np.tensordot(
            center_fold(mask), coefficients[fold].astype(np.float32), 1
        )
    errors = predictions - responses[:, None].astype(np.float32)
    best = np.einsum("dpr,dpr->pr", errors, errors, dtype=float).argmin(axis=0)
    columns = np.arange(responses.shape[1])
    return intercepts + predictions[:, best, columns], coefficients.mean(axis=0)[:, best, columns]


def solve_least_squares(inputs: NDArray, responses: NDArray) -> NDArray:
    """Return least-squares coefficients, with a small penalty so that inputs may be collinear.

    Args:
        inputs: (rows, inputs).
        responses: (rows, ...), of a floating-point type.

    Returns:
        (inputs, ...) coefficients.
    """
    gram = inputs.T @ inputs + 1e-3 * np.eye(inputs.shape[1])
    # Promoting float32 `responses` would copy them at twice the size.
    moments = np.tensordot(inputs.T.astype(responses.dtype, copy=False), responses, 1)
    return np.tensordot(np.linalg.inv(gram), moments, 1)
