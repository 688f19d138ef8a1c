"""How noisy a table's labels are, which decides how strongly a network must be regularised."""

import numpy as np

MOST_SAMPLES = 500
_WIDTHS = (0.5, 2, 8, 64)  # of Gaussian kernels, in mean squared distances; the last is near linear
_PENALTIES = np.logspace(-5, 2, 15)
_FARTHEST = 4  # deviations


def unexplained_share(x: np.ndarray, targets: np.ndarray) -> float:
    """The share of the targets' variance that kernel ridge regression cannot predict, to 0.05.

    It is the least leave-one-out error of several kernels and penalties. Both have a row a sample.
    """
    centred = targets - targets.mean(axis=0)
    total = np.square(centred).sum()
    varying = x[:, np.ptp(x, axis=0) > 0].astype(np.float64)
    if not (total and varying.size):
        return 0.0
    features = ((varying - varying.mean(axis=0)) / varying.std(axis=0)).clip(-_FARTHEST, _FARTHEST)
    products = features @ features.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    errors = [total]
    for width in _WIDTHS:
        values, vectors = np.linalg.eigh(np.exp(distances / (-width * distances.mean())))
        projected = vectors.T @ centred
        for penalty in _PENALTIES:
            inverse = 1 / (values + penalty)
            residuals = (vectors * inverse) @ projected / (np.square(vectors) @ inverse)[:, None]
            errors.append(np.square(residuals).sum())
    # Rounded, so that the last bits of the machine's linear algebra do not reach the recipe.
    return round(20 * min(errors) / total) / 20
