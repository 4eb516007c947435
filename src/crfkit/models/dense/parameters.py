"""The parameters of the dense CRF for images, checked, and the kernels that they stand for."""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from crfkit.dense import checks, intensity, kernels, unaries
from crfkit.dense.cells import Stencil
from crfkit.dense.inference import MAX_ITERATIONS
from crfkit.dense.intensity import Intensity
from crfkit.dense.kernels import Kernel
from crfkit.dense.pairwise import is_normalised
from crfkit.dense.scene import Patch
from crfkit.dense.sweep import Unary
from crfkit.errors import InputError, whole_number

WEIGHTS = ("w1", "w2", "w3")
REACHES = ("sigma_alpha", "sigma_gamma", "sigma_delta")
"""Each kernel's bandwidth in position."""
ARRAYS = ("bias", "compatibility")
TEMPERATURES, MAX_BIAS = (1e-3, 1e3), 50
_CHOSEN = ("w1", "w2", "w3", "sigma_alpha", "sigma_beta", "sigma_gamma")  # None follows the input.


@dataclass(frozen=True, eq=False)
class Parameters:
    """See `crfkit.DenseCRF` for the meaning of each."""

    w1: float | None = None
    w2: float | None = None
    sigma_alpha: float | None = None
    sigma_beta: Any = None
    sigma_gamma: float | None = None
    w3: float | None = None
    sigma_delta: float = 80.0
    temperature: float = 1.0
    bias: Any = None
    compatibility: Any = None
    normalization: str = "symmetric"
    iterations: int = 10
    tolerance: float = 0.0
    floor: float = unaries.FLOOR
    value_range: Any = None
    window: Any = None
    pool: Any = 1
    dilation: Any = 1

    def __post_init__(self) -> None:
        """Check each, and keep it in the plain form that a model file gives back."""
        plain: dict[str, Any] = {}
        for name in (*WEIGHTS, *REACHES):
            value = getattr(self, name)
            if value is None and name in _CHOSEN:
                continue
            if name in WEIGHTS:
                plain[name] = checks.number(name, value, -checks.MAX_WEIGHT, checks.MAX_WEIGHT)
            else:
                (plain[name],) = checks.lengths(name, value, 1)
        if self.sigma_beta is not None:
            per_band = checks.numbers("sigma_beta", self.sigma_beta)
            sigmas = checks.lengths("sigma_beta", self.sigma_beta, max(1, per_band.size))
            plain["sigma_beta"] = sigmas if per_band.ndim else sigmas[0]
        plain["temperature"] = checks.number("temperature", self.temperature, *TEMPERATURES)
        plain["iterations"] = whole_number("iterations", self.iterations, 0, MAX_ITERATIONS)
        plain["tolerance"] = checks.number("tolerance", self.tolerance, 0, 1)
        plain["floor"] = checks.number("floor", self.floor, unaries.LOWEST_FLOOR, 1)
        is_normalised(self.normalization)
        stencil = Stencil.checked(self.window, self.pool, self.dilation)
        plain |= stencil._asdict() if stencil else {"pool": 1, "dilation": 1}
        if self.value_range is not None:
            plain["value_range"] = intensity.checked_range(self.value_range).tolist()
        if self.bias is not None:
            bias = checks.numbers("bias", self.bias)
            if bias.ndim != 1 or not (len(bias) and np.abs(bias).max() <= MAX_BIAS):
                raise InputError(
                    f"bias must have a number from -{MAX_BIAS} to {MAX_BIAS} for each class"
                )
            plain["bias"] = bias.astype(np.float32)
        if self.compatibility is not None:
            mu = checks.numbers("compatibility", self.compatibility)
            if mu.ndim not in (1, 2) or not mu.size:
                raise InputError("compatibility must have a value for each class, or be a matrix")
            kernels.penalties(mu, len(mu))
            plain["compatibility"] = mu.astype(np.float32)
        self.__dict__.update(plain)

    @staticmethod
    def taken_from(options: dict[str, Any]) -> "Parameters":
        """Those among a call's options, from which they are removed."""
        stated = {name: options.pop(name) for name in NAMES if name in options}
        return Parameters(**stated) if stated else _DEFAULTS

    @property
    def stencil(self) -> Stencil | None:
        return None if self.window is None else Stencil(self.window, self.pool, self.dilation)

    def as_dict(self) -> dict[str, Any]:
        return dict(self.__dict__)

    def check_classes(self, n_classes: int) -> None:
        for name in ARRAYS:
            array = getattr(self, name)
            if array is not None and len(array) != n_classes:
                raise InputError(f"the model's {name} is for {len(array)} classes, not {n_classes}")

    def unary(self, patch: Patch, is_log: bool, n_threads: int) -> Unary:
        rule = self.floor, n_threads, self.temperature, self.bias
        values, floor, _ = unary = unaries.tempered(patch.values, is_log, *rule)
        if patch.pinned is None:
            return unary
        # The floor is for the other points. It would let strong messages overturn these.
        values, pinned = np.maximum(values, values.max(axis=0) * floor), patch.pinned.ravel()
        chosen = patch.values.reshape(values.shape)[:, pinned].argmax(axis=0)
        values[:, pinned] = np.arange(len(values))[:, None] == chosen
        return Unary(values, unaries.LOWEST_FLOOR)

    def settled(self, scale: Intensity, has_scores: bool) -> Self:
        """With a value for each parameter that was left to the input."""
        is_spectral = scale.projection is not None
        # The context kernel offsets the default w1, so published parameters come without it. It
        # also needs evidence at every pixel, and would undo the smoothing of spectra.
        suits_context = has_scores and not is_spectral and is_normalised(self.normalization)
        w1, w3, sigma_beta = 6.0, -2.0, 3.0
        if self.stencil:  # Cells blend colours. In a small window, context would sharpen noise.
            reach = np.max(self.window) // 2 * np.max(self.pool) * np.max(self.dilation)
            is_wide = np.max(self.pool) >= 4 and reach >= 20
            w1, w3, sigma_beta = (12.0, -6.0, 7.0) if is_wide else (6.0, 0.0, 7.0)
        chosen = {
            "w1": w1,
            "sigma_beta": sigma_beta,
            "w3": w3 if self.w1 is None and suits_context else 0.0,
            # Far-off pixels of one colour are mostly one thing. Those of one grey level are not.
            "sigma_alpha": 67.0 if scale.is_colour and not is_spectral else 30.0,
            # Spectra are mostly classified pixel by pixel, which leaves speckle.
            "w2": 10.0 if is_spectral else 3.0,
            "sigma_gamma": 3.0 if is_spectral else 2.0,
        }
        result = copy.copy(self)
        result.__dict__.update(
            {name: chosen[name] for name in _CHOSEN if getattr(self, name) is None}
        )
        return result

    def weights_and_reaches(self) -> list[tuple[float, float]]:
        return [(getattr(self, w), getattr(self, r)) for w, r in zip(WEIGHTS, REACHES, strict=True)]

    def colour_bandwidths(self, scale: Intensity, n_bands: int) -> list[float]:
        if isinstance(self.sigma_beta, float):
            count = len(scale.bands) if scale.projection is None else scale.projection.shape[1]
            return [self.sigma_beta] * count
        scale.check_keeps_bands()
        sigmas = checks.lengths("sigma_beta", self.sigma_beta, n_bands)
        return [sigmas[band] for band in scale.bands]

    def kernels(self, patch: Patch, scale: Intensity, spacing: list[float]) -> list[Kernel]:
        """Appearance, smoothness and context, in that order. It needs `settled` parameters."""
        colours = scale.features(patch.image, patch.missing)
        sigmas, mu = self.colour_bandwidths(scale, len(patch.image)), self.compatibility
        result: list[Kernel] = []
        for w, sigma in self.weights_and_reaches():
            is_first = not result
            if patch.positions is None:
                per_axis = [sigma / step for step in spacing]
                result.append(Kernel(w, per_axis, colours if is_first else None, sigmas, mu))
            elif is_first:
                features = np.hstack([patch.positions, colours])
                result.append(
                    Kernel(w, None, features, [sigma] * patch.positions.shape[1] + sigmas, mu)
                )
            else:
                result.append(Kernel(w, None, patch.positions, sigma, mu))
        return result


NAMES = tuple(field.name for field in dataclasses.fields(Parameters))
_DEFAULTS = Parameters()
