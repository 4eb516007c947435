"""Dense and convolutional CRFs as PyTorch modules that refine a network's logits."""

import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from crfkit.dense import checks, intensity, kernels
from crfkit.dense.cells import Stencil
from crfkit.dense.unaries import LOWEST_FLOOR
from crfkit.errors import InputError, whole_number
from crfkit.models.dense.parameters import (
    MAX_BIAS,
    NAMES,
    REACHES,
    TEMPERATURES,
    WEIGHTS,
    Parameters,
)
from crfkit.models.dense.refiner import Refiner
from crfkit.nn.backends import checked_backend
from crfkit.nn.image import dispatch
from crfkit.nn.image.inputs import Field, Setup, parse_setup
from crfkit.nn.module import Layer

if TYPE_CHECKING:
    from crfkit.models.dense import estimator

_POSITIVE = (*REACHES, "sigma_beta", "temperature")
_LIMITS = {
    **{f"log_{name}": (-20.0, 20.0) for name in _POSITIVE},
    "log_temperature": (math.log(1.001 * TEMPERATURES[0]), math.log(0.999 * TEMPERATURES[1])),
    "bias": (-MAX_BIAS, MAX_BIAS),
}


class _MeanField(Layer):
    _DEFAULTS: ClassVar[dict[str, Any]] = {"iterations": 5, "floor": LOWEST_FLOOR}

    backend = "auto"
    _setup: str
    bias: Tensor
    log_sigma_beta: Tensor

    def __init__(
        self, num_labels: int, *, spacing: Any = None, backend: str = "auto", **parameters: Any
    ) -> None:
        super().__init__()
        self.backend = checked_backend(backend)
        self.num_labels = whole_number("num_labels", num_labels, 1, checks.MAX_CLASSES)
        if unknown := parameters.keys() - set(NAMES):
            raise InputError(f"{min(unknown)} is no parameter of {type(self).__name__}")
        start = Parameters(**self._DEFAULTS | parameters).settled(intensity.COLOUR, True)
        if start.normalization != "symmetric":
            raise InputError('learning needs normalization="symmetric"')
        n_classes = max(2, self.num_labels)
        start.check_classes(n_classes)
        self._start, self._n_kernels = start, 3 if start.w3 else 2
        self._fix(spacing=spacing)
        for name, value in self._initial().items():
            setattr(self, name, nn.Parameter(torch.tensor(value, dtype=torch.get_default_dtype())))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Setup._fields:
            self._fix(**{name: value})
        else:
            super().__setattr__(name, value)

    def _fix(self, **changes: Any) -> None:
        """Check and keep what is not learned."""
        spacing = changes.pop("spacing", self.__dict__.get("spacing"))
        if spacing is not None:
            steps = checks.lengths("spacing", spacing, np.size(spacing))
            spacing = steps if np.ndim(spacing) else steps[0]
        start = dataclasses.replace(self._start, **changes, tolerance=0.0)
        if (start.window is None) == ("window" in self._DEFAULTS):
            raise InputError("ConvCRF has a window, and DenseCRF has none")
        fixed = {name: getattr(start, name, spacing) for name in Setup._fields}
        self.__dict__.update(fixed, _start=start, _setup=repr(tuple(fixed.values())))

    def _initial(self) -> dict[str, Any]:
        start, count, n_classes = self._start, self._n_kernels, max(2, self.num_labels)
        positive = (*REACHES[:count], "sigma_beta", "temperature")
        return {
            **{name: getattr(start, name) for name in WEIGHTS[:count]},
            **{f"log_{name}": np.log(getattr(start, name)) for name in positive},
            "bias": np.zeros(n_classes) if start.bias is None else start.bias,
            "compatibility": kernels.penalties(start.compatibility, n_classes),
        }

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Go back to the starting values."""
        for name, value in self._initial().items():
            getattr(self, name).copy_(torch.tensor(value))

    def forward(self, logits: Tensor, image: Tensor, mask: Tensor | None = None) -> Tensor:
        """Refined logits, from logits (B, K, *grid) and an image (B, bands, *grid) on 2 or 3 axes.

        Only points where `mask` (B, *grid) is true take part. The others get logits of 0.
        """
        mask = self._checked(logits, image, mask)
        dtype = torch.float64 if logits.dtype == torch.float64 else torch.float32
        logits = logits.to(dtype)
        if logits.is_meta or not logits.numel():
            return logits + sum(value.sum() for value in self.parameters())
        if self.num_labels == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        count = self._n_kernels
        field = Field(
            logits,
            image,
            torch.stack([self._value(name, dtype) for name in WEIGHTS[:count]]),
            torch.stack([self._value(f"log_{name}", dtype) for name in REACHES[:count]]),
            self._value("log_sigma_beta", dtype).reshape(-1),
            self._value("log_temperature", dtype),
            self._value("bias", dtype),
            self._value("compatibility", dtype),
            mask,
        )
        refined = dispatch.refine(field, self._setup, self.backend)
        return refined[:, 1:] - refined[:, :1] if self.num_labels == 1 else refined

    def current(self) -> dict[str, Any]:
        """Today's values, as the arguments of `crfkit.DenseCRF` and `crfkit.refine`."""
        values = self._start.as_dict()
        for name in self._initial():
            value = self._value(name, torch.float64).numpy(force=True)
            if name.startswith("log_"):  # Rounded, so that a bandwidth of 2 comes back as 2.
                value = np.vectorize(lambda x: float(f"{math.exp(x):.6g}"))(value)
            values[name.removeprefix("log_")] = value
        n_classes = max(2, self.num_labels)
        mu = kernels.penalties(values["compatibility"], n_classes)
        is_potts = np.array_equal(mu, kernels.penalties(None, n_classes))  # That refines faster.
        values["compatibility"] = None if is_potts else mu
        return Parameters(**values).as_dict()

    def to_estimator(self) -> "estimator.DenseCRF":
        """The same model as a `crfkit.DenseCRF`."""
        from crfkit.models.dense import estimator

        return estimator.DenseCRF(**self.current())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `crfkit.load` and `crfkit refine` use without PyTorch."""
        Refiner(Parameters(**self.current())).save(path)

    @classmethod
    def from_estimator(cls, model: Any, num_labels: int | None = None, **options: Any) -> Self:
        """A module that starts from a `crfkit.DenseCRF`, or from what `crfkit.load` gave."""
        refiner = model.refiner() if hasattr(model, "refiner") else model
        if not isinstance(refiner, Refiner):
            raise InputError(f"expected a crfkit.DenseCRF or a Refiner, not {model!r:.40}")
        values = refiner.parameters.as_dict()
        sizes = [
            len(values[name]) for name in ("bias", "compatibility") if values[name] is not None
        ]
        if num_labels is None and not sizes:
            raise InputError("this model suits any number of classes, so give num_labels")
        if values["window"] is None:
            values = {name: value for name, value in values.items() if name not in Stencil._fields}
        return cls(num_labels or sizes[0], **values | options)

    def extra_repr(self) -> str:
        shown = ["iterations", *(Stencil._fields if self._start.window else ())]
        return ", ".join([str(self.num_labels), *(f"{n}={getattr(self, n)}" for n in shown)])

    def _value(self, name: str, dtype: torch.dtype) -> Tensor:
        value: Tensor = getattr(self, name).to(dtype)
        return value.clamp(*_LIMITS[name]) if name in _LIMITS else value

    def _checked(self, logits: Tensor, image: Tensor, mask: Tensor | None) -> Tensor | None:
        """Check types and shapes, and give the mask without an axis of channels."""
        given = {"logits": logits, "image": image} | ({} if mask is None else {"mask": mask})
        for name, tensor in [*given.items(), ("the layer", self.bias)]:
            if not isinstance(tensor, Tensor) or tensor.is_complex():
                raise InputError(f"{name} must be a tensor of real numbers, not {tensor!r:.40}")
            if tensor.device != logits.device:
                raise InputError(f"{name} and logits are on {tensor.device} and {logits.device}")
        if mask is not None and mask.ndim == logits.ndim and mask.shape[1] == 1:
            mask = mask[:, 0]
        if torch.jit.is_tracing():
            return mask
        if (
            logits.ndim not in (4, 5)
            or logits.shape[1] != self.num_labels
            or not logits.is_floating_point()
        ):
            raise InputError(
                f"logits must be floats of the shape (images, {self.num_labels}, height, width), "
                f"or with a depth too, not {logits.dtype} of the shape {tuple(logits.shape)}"
            )
        n_images, _, *grid = logits.shape
        if image.ndim != logits.ndim or [image.shape[0], *image.shape[2:]] != [n_images, *grid]:
            raise InputError(
                f"the image has the shape {tuple(image.shape)} and the logits "
                f"{tuple(logits.shape)}: they may differ only in their channels, which come second"
            )
        if mask is not None and list(mask.shape) != [n_images, *grid]:
            raise InputError(
                f"the mask must have the shape {(n_images, *grid)}, not {tuple(mask.shape)}"
            )
        if not image.shape[1]:
            raise InputError("the image has no bands")
        setup = parse_setup(self._setup)
        for name in (*Stencil._fields, "spacing"):
            if isinstance(sizes := getattr(setup, name), list) and len(sizes) != len(grid):
                raise InputError(f"{name} must be one number or {len(grid)}, not {sizes}")
        low = setup.value_range and setup.value_range[0]
        n_ranges = len(low) if isinstance(low, list) else 1
        for name, count in (
            ("sigma_beta", self.log_sigma_beta.numel()),
            ("value_range", n_ranges),
        ):
            if count > 1 and count != image.shape[1]:
                raise InputError(f"{name} is for {count} bands, and the image has {image.shape[1]}")
        return mask


class DenseCRF(_MeanField):
    """Mean field in a fully connected CRF, unrolled, so that every parameter can be learned.

    It takes the parameters of `crfkit.DenseCRF` as starting values, and a `spacing` for each axis.
    It runs 5 iterations by default. One label is the foreground of two classes.

    `backend="auto"` runs compiled kernels on the CPU, and plain PyTorch on CUDA. "torch" is the
    latter, and "triton" passes messages through Triton's kernels.
    """


class ConvCRF(_MeanField):
    """As `DenseCRF`, within a `window` of cells that are `pool` points wide and `dilation` apart.

    `backend="auto"` runs compiled kernels for float32 on the CPU, and plain PyTorch otherwise.
    """

    _DEFAULTS: ClassVar[dict[str, Any]] = _MeanField._DEFAULTS | {"window": 11, "pool": 4}
