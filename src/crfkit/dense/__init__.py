"""Inference in a fully connected CRF with Gaussian kernels, from arrays.

    E(x) = sum_i -log P(x_i) + sum_{i<j} sum over kernels of mu(x_i, x_j) w exp(-|f_i - f_j|² / 2)

where f is a point's position or features, in units of the kernel's bandwidths. Points lie on a grid
of any shape, and a point cloud is a grid with one axis. Features are used as given.
`crfkit.refine` builds the usual kernels from an image.
"""

from crfkit.dense.energies import energy
from crfkit.dense.inference import Convergence, MeanField, mean_field
from crfkit.dense.kernels import Kernel
from crfkit.errors import TooLargeError

__all__ = ["Convergence", "Kernel", "MeanField", "TooLargeError", "energy", "mean_field"]
