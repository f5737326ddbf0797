"""The block-Toeplitz graphical lasso, TICC's M-step (Hallac et al. 2017)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ADMMSettings:
    """Settings of the ADMM solver.

    Attributes:
        relaxation: Over-relaxation parameter.
        max_iterations: Iteration count after which the solver raises ValueError.
        tolerance: Convergence threshold on the residuals' root mean square per row.
    """

    relaxation: float = 1.6
    max_iterations: int = 1000
    tolerance: float = 1e-2


DEFAULT_SETTINGS = ADMMSettings()


def project_block_toeplitz(matrix: NDArray, window: int) -> NDArray:
    """Project onto the symmetric matrices whose block (i, j) depends only on j - i.

    Args:
        matrix: (window × features, window × features).
        window: Block count along each axis.

    Returns:
        The nearest such matrix, with the shape of `matrix`.
    """
    block_size = len(matrix) // window
    blocks = ((matrix + matrix.T) / 2).reshape(window, block_size, window, block_size)
    projection = np.empty_like(blocks)
    for lag in range(window):
        indices = np.arange(window - lag)
        mean = blocks[indices, :, indices + lag].mean(axis=0)
        projection[indices, :, indices + lag] = mean
        projection[indices + lag, :, indices] = mean.T
    return projection.reshape(matrix.shape)


def solve_toeplitz_lasso(
    covariance: NDArray,
    sparsity: float,
    *,
    window: int = 1,
    initial_precision: NDArray | None = None,
    settings: ADMMSettings = DEFAULT_SETTINGS,
) -> NDArray:
    """Minimize -log det Θ + tr(SΘ) + λ‖Θ‖₁ over block-Toeplitz Θ, by ADMM.

    The diagonal is not penalized, so with `window=1` this is scikit-learn's `graphical_lasso`.

    Args:
        covariance: (window × features, window × features), S. It may be singular.
        sparsity: λ > 0.
        window: Block count along each axis.
        initial_precision: Warm start, such as the solution of a similar problem.
        settings: Solver settings.

    Returns:
        The precision matrix Θ, positive definite and with exact zeros.
    """
    # Solving on the correlation scale lets one step size suit features of any variance.
    std = np.sqrt(np.diag(project_block_toeplitz(covariance, window)))
    scale = np.outer(std, std)
    correlation = covariance / scale
    penalty = sparsity * (1 - np.eye(len(scale))) / scale
    step_size = float(np.clip(4 * sparsity, 0.01, 1))
    max_residual = settings.tolerance * np.sqrt(len(scale))

    sparse = np.eye(len(scale)) if initial_precision is None else initial_precision * scale
    dual = np.clip(np.linalg.inv(sparse) - correlation, -penalty, penalty) / step_size
    for _ in range(settings.max_iterations):
        eigenvalues, eigenvectors = np.linalg.eigh(step_size * (sparse - dual) - correlation)
        eigenvalues = (eigenvalues + np.sqrt(eigenvalues**2 + 4 * step_size)) / (2 * step_size)
        dense = (eigenvectors * eigenvalues) @ eigenvectors.T
        dual += settings.relaxation * dense + (1 - settings.relaxation) * sparse
        previous, projection = sparse, project_block_toeplitz(dual, window)
        sparse = projection - np.clip(projection, -penalty / step_size, penalty / step_size)
        dual -= sparse
        dual_residual = step_size * np.linalg.norm(sparse - previous)
        residual = max(np.linalg.norm(dense - sparse), dual_residual)
        if residual < max_residual and np.linalg.eigvalsh(sparse)[0] > 0:
            return sparse / scale
    raise ValueError(
        f"The graphical lasso did not converge with sparsity={sparsity}. Increase sparsity."
    )
