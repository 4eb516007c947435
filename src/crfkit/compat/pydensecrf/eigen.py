"""pydensecrf's matrices, which here are NumPy's."""

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array

MatrixXf = VectorXf = np.ndarray


def matrixXf(arr: ArrayLike) -> Array:
    return np.array(arr, np.float32, order="C")


vectorXf = matrixXf
