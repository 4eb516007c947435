"""One patch's refined logits, and a loss's slope in every parameter and input."""

from typing import NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import kernels
from crfkit.dense.intensity import Intensity
from crfkit.dense.messages import LatticeMessages, Model, WindowMessages
from crfkit.dense.scene import Patch
from crfkit.dense.unaries import Tempering
from crfkit.dense.unrolled import Unrolled
from crfkit.models.dense.parameters import Parameters


class Slopes(NamedTuple):
    """Those of bandwidths and the temperature are in their logarithms."""

    weights: Array
    reaches: Array
    sigma_beta: Array
    temperature: float
    bias: Array
    compatibility: Array
    image: Array | None
    """(bands, points), at the scene's fixed intensity scale."""


class Refinement:
    """The patch's values are logits, and the parameters are `settled` and normalised.

    It uses the first `n_kernels`, even if their weight is 0.
    """

    def __init__(
        self,
        parameters: Parameters,
        n_kernels: int,
        patch: Patch,
        scale: Intensity,
        spacing: list[float],
        n_threads: int,
        learns_image: bool = False,
    ) -> None:
        self._parameters, self._scale, self._n_bands = parameters, scale, len(patch.image)
        self._n_coordinates = 0 if patch.positions is None else patch.positions.shape[1]
        n_classes, valid = len(patch.values), patch.valid
        stated = parameters.kernels(patch, scale, spacing)[:n_kernels]
        spaces = [kernels.space(kernel, valid, patch.origin) for kernel in stated]
        # The 1 adds the same to each class, and makes Potts the identity.
        coupling = (1 - kernels.penalties(parameters.compatibility, n_classes)).astype(np.float32)
        model = Model(
            spaces, [kernel.weight for kernel in stated], coupling, valid, n_threads, learns_image
        )
        stencil = parameters.stencil
        self._messages = WindowMessages(model, stencil) if stencil else LatticeMessages(model)
        rule = Tempering.of(parameters.floor, parameters.temperature, parameters.bias, n_classes)
        logits = patch.values.reshape(n_classes, -1)
        self._unrolled = Unrolled(logits, valid.ravel(), rule, self._messages, n_threads)

    def forward(self, out: Array, remembers: bool) -> None:
        """Write the logits, as (classes, points). Only if it `remembers` can `backward` follow."""
        self._history = self._unrolled.forward(self._parameters.iterations, out, remembers)

    def backward(self, upstream: Array, in_logits: Array) -> Slopes:
        """Once, from the slopes in the result. It writes those in the logits."""
        in_sharpness, in_bias = self._unrolled.backward(self._history, upstream, in_logits)
        each, own, scale = self._messages.slopes(), self._parameters, self._scale
        # A cloud's coordinates are each kernel's first features.
        reaches = [one.reach + one.widths[: self._n_coordinates].sum() for one in each]
        widths, in_image = each[0].widths[self._n_coordinates :], each[0].features
        in_sigma_beta = widths.sum(keepdims=True)
        if isinstance(own.sigma_beta, list):
            in_sigma_beta = np.bincount(scale.bands, widths, self._n_bands)
        if in_image is not None:
            matrix = scale.matrix(self._n_bands) / own.colour_bandwidths(scale, self._n_bands)
            in_image = np.einsum(
                "bf,fi->bi", matrix.astype(np.float32), in_image[self._n_coordinates :]
            )
        in_coupling = self._messages.in_coupling
        return Slopes(
            np.array([one.weight for one in each]),
            np.array(reaches),
            in_sigma_beta,
            -in_sharpness / own.temperature,
            in_bias,
            -(in_coupling + in_coupling.T) / 2,
            in_image,
        )
