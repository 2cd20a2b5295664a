"""Prints the coefficients of the polynomials in src/cpu/kernels, lowest power first, with each fit's greatest error.

scripts/python scripts/fit_polynomials.py
"""

import math
import statistics
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Function = Callable[[Reals], Reals]

erfc: Function = np.vectorize(math.erfc)


def minimax(powers: Reals, target: Reals) -> Reals:
    """Lawson's method: least squares, with more weight each time on the points that came out worst."""
    scale = np.linalg.norm(powers, axis=0)
    weights = np.ones(len(target))
    for _ in range(60):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(powers / scale * root[:, None], target * root, rcond=None)[0] / scale
        weights *= np.abs(powers @ solution - target) + 1e-30
        weights /= weights.max()
    return np.asarray(solution, np.float64)


def fit(name: str, terms: int, low: float, high: float, f: Function, weight: Function, double: bool = False) -> None:
    """Minimises the greatest weight(x)·|p(x) - f(x)|. Higher terms make up for the rounding of lower ones."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(400) + 0.5) / 400)
    powers, rest = np.vander(x, terms, increasing=True) * weight(x)[:, None], f(x) * weight(x)
    texts = []
    for term in range(terms):
        coefficient = minimax(powers[:, term:], rest)[0].astype(np.float64 if double else np.float32)
        rest = rest - float(coefficient) * powers[:, term]
        texts.append(str(coefficient) + ("" if double else "F"))
    print(f"{name}, off by {np.abs(rest).max():.1e}: {{{', '.join(texts)}}}")


def normal_tail(a: Reals) -> Reals:
    return erfc(a / math.sqrt(2)) / 2


def normal_slope(a: Reals) -> Reals:
    density: Reals = np.exp(-a * a / 2) / math.sqrt(2 * math.pi)
    return normal_tail(a) - a * density


def fit_gelu() -> None:
    """GELU at -a is -a·normal_tail(a), and its slope there is normal_slope(a), which has one root."""
    root = np.array(0.75)
    for _ in range(8):
        root = root - normal_slope(root) * 1e-6 / (normal_slope(root + 1e-6) - normal_slope(root))
    print(f"the root of gelu's slope: {np.float32(root)!s}F")
    # The floor under each weight keeps the far tail right to a few digits, though it hardly counts.
    fit("gelu", 9, 0, 6, lambda a: np.log2(normal_tail(a)), lambda a: (a + 0.2) * normal_tail(a) + 1e-5)
    fit("its slope", 9, 0, 6, lambda a: np.log2(normal_slope(a) / (root - a)), lambda a: abs(normal_slope(a)) + 1e-5)


def quantile_ratio(t: Reals) -> Reals:
    """The normal quantile of (1 + x) / 2, over x, where t + 3.5 is the root of 4 - log(1 - x²)."""
    rest = np.exp(4 - (t + 3.5) ** 2)
    x = np.sqrt(1 - rest)
    quantiles = [-statistics.NormalDist().inv_cdf(tail) for tail in rest / (1 + x) / 2]
    return np.asarray(quantiles / x, np.float64)


def main() -> None:
    r, low, high = 0.35, math.sqrt(0.5) - 1, math.sqrt(2) - 1
    fit("exponential", 5, -r, r, lambda x: (np.expm1(x) - x) / x**2, lambda x: x * x / np.abs(np.expm1(x)))
    fit("power of two", 5, 0, 1, lambda x: (2**x - 1) / x, lambda x: x / 2**x)
    fit("logarithm", 8, low, high, lambda x: (np.log1p(x) - x) / x**2, lambda x: x * x / np.abs(np.log1p(x)))
    fit("logarithm to base 2", 12, low, high, lambda x: np.log2(1 + x) / x, np.ones_like, double=True)
    fit("softplus", 9, 0, 1, lambda x: (np.log1p(x) - x) / x**2, lambda x: x * x / np.log1p(x))
    fit("error function", 9, 0, 4, lambda x: np.log(erfc(x)) / x, lambda x: x * erfc(x) / (1 - erfc(x)) + 1e-6)
    fit("sine", 4, 0, 1.62**2, lambda s: (np.sin(s**0.5) / s**0.5 - 1) / s, lambda s: s**1.5 / np.sin(s**0.5))
    fit("normal quantile", 15, -1.5, 1.55, quantile_ratio, lambda t: 1 / quantile_ratio(t))
    fit_gelu()


if __name__ == "__main__":
    main()
