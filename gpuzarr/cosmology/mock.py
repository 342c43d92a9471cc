"""Synthetic fields that look and compress like a simulation's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHAPE_PARAMETER = 0.21  # matter density times Hubble parameter, in h/Mpc
_SPECTRAL_INDEX = 0.96
_SIGMA_8 = 0.8


def lognormal_density(cells: int, box: float = 250.0, seed: int = 0) -> NDArray[np.float32]:
    """Return a synthetic matter density over its mean, in a periodic cube of `box` Mpc/h.

    It is the exponential of a Gaussian field of unit variance, with a cold-dark-matter spectrum
    smoothed over one cell.
    """
    noise = np.random.default_rng(seed).standard_normal((cells,) * 3, np.float32)
    spacing = box / cells
    axis = (2 * np.pi * np.fft.fftfreq(cells, spacing)).astype(np.float32)
    k = np.sqrt(axis[:, None, None] ** 2 + axis[:, None] ** 2 + axis[: cells // 2 + 1] ** 2)
    k[0, 0, 0] = axis[1]  # the mean is divided out below
    amplitude = k ** (_SPECTRAL_INDEX / 2) * _transfer(k / _SHAPE_PARAMETER)
    amplitude *= np.exp(-0.5 * (k * spacing) ** 2)
    gaussian = np.fft.irfftn(np.fft.rfftn(noise) * amplitude, noise.shape, axes=(0, 1, 2))
    density = np.exp(gaussian / gaussian.std())
    return np.asarray(density / density.mean(dtype=np.float64), np.float32)


def linear_power(k: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return today's linear matter power spectrum, in (Mpc/h)^3 for k in h/Mpc.

    The density in spheres of 8 Mpc/h varies by `_SIGMA_8`.
    """

    def shape(k: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(k**_SPECTRAL_INDEX * _transfer(k / _SHAPE_PARAMETER) ** 2, np.float64)

    samples = np.geomspace(1e-4, 1e2, 4096)
    x = 8 * samples
    window = 3 * (np.sin(x) - x * np.cos(x)) / x**3
    variance = np.trapezoid(samples**2 * shape(samples) * window**2, samples) / (2 * np.pi**2)
    return np.asarray(shape(k) * _SIGMA_8**2 / float(variance), np.float64)


def _transfer(q: NDArray[np.floating[Any]]) -> NDArray[np.float32]:
    """Return the transfer function, by the fit of Bardeen, Bond, Kaiser and Szalay (1986)."""
    series = 1 + 3.89 * q + (16.1 * q) ** 2 + (5.46 * q) ** 3 + (6.71 * q) ** 4
    return np.asarray(np.log1p(2.34 * q) / (2.34 * q) * series**-0.25, np.float32)
