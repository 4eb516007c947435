"""pydensecrf's models. Energies, features and marginals all have a column for each point."""

import enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.dense import checks, kernels, unaries
from crfkit.dense.faithful import Field
from crfkit.dense.kernels import Kernel, Term
from crfkit.errors import InputError, whole_number


class KernelType(enum.IntEnum):
    """Which parameters the C++ library would learn. It has no effect on inference."""

    CONST_KERNEL = 0
    DIAG_KERNEL = 1
    FULL_KERNEL = 2


class NormalizationType(enum.IntEnum):
    """Of a kernel K whose rows sum to D: K, K / D by columns, by rows, or half of each."""

    NO_NORMALIZATION = 0
    NORMALIZE_BEFORE = 1
    NORMALIZE_AFTER = 2
    NORMALIZE_SYMMETRIC = 3


_POWERS = (0, 0), (2, 0), (0, 2), (1, 1)

CONST_KERNEL, DIAG_KERNEL, FULL_KERNEL = KernelType
NO_NORMALIZATION, NORMALIZE_BEFORE, NORMALIZE_AFTER, NORMALIZE_SYMMETRIC = NormalizationType


class Unary:
    logits: Array


class ConstUnary(Unary):
    def __init__(self, u: ArrayLike) -> None:
        with np.errstate(over="ignore"):
            self.logits = np.negative(checks.numbers("the unary energy", u), dtype="f4", order="C")


class LogisticUnary(ConstUnary):
    """The energies L @ f, from weights (labels, features) and features (features, points)."""

    def __init__(self, L: ArrayLike, f: ArrayLike) -> None:
        super().__init__(np.matmul(L, f))


class DenseCRF:
    def __init__(self, nvar: int, nlabels: int) -> None:
        n_labels = whole_number("nlabels", nlabels, 1, checks.MAX_CLASSES)
        self._shape = n_labels, whole_number("nvar", nvar, 1)
        self._logits: Array | None = None
        self._terms: list[Term] = []
        self._field: Field | None = None

    def setUnary(self, u: Unary) -> None:
        logits = self._shaped("the unary energy", u.logits)
        try:
            is_valid = bool(unaries.with_mass(logits, True, None, thread_count(None)).all())
        except InputError:
            is_valid = False
        if not is_valid:
            point = int(np.isfinite(logits.max(axis=0)).argmin())
            raise InputError(
                f"the unary energies of point {point} are {-logits[:, point]!s:.80}: "
                "none may be NaN or -inf, and one must be finite"
            )
        self._logits, self._field = logits, None

    def setUnaryEnergy(self, u: ArrayLike, f: ArrayLike | None = None) -> None:
        """Minus log probabilities as (labels, points) or, with `f`, as for `LogisticUnary`."""
        self.setUnary(ConstUnary(u) if f is None else LogisticUnary(u, f))

    def addPairwiseEnergy(
        self,
        features: ArrayLike,
        compat: ArrayLike,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        """A Gaussian kernel on `features` (features, points), which are in units of its width.

        A number w as `compat` is the matrix -wI, and a vector is a matrix's diagonal.
        """
        array = checks.numbers("features", features)
        if array.shape[1:] != self._shape[1:]:
            raise InputError(f"features must be (any, {self._shape[1]}), not {array.shape}")
        self._add(Kernel(1, None, array.T.copy()), self._shape[1:], compat, normalization)

    def inference(self, niter: int) -> Array:
        """The marginals after so many steps of mean field."""
        return self._built().infer(niter)

    def startInference(self) -> tuple[Array, Array, Array]:
        """The first marginals, and two arrays that `stepInference` takes and does not need."""
        return self._built().start(), np.empty((0, 0), "f4"), np.empty((0, 0), "f4")

    def stepInference(self, Q: Array, tmp1: Any = None, tmp2: Any = None) -> None:
        """Update `Q` in place."""
        if not isinstance(Q, np.ndarray) or Q.dtype.kind != "f":
            raise InputError("Q must be an array of floats, as startInference gives")
        marginals = self._shaped("Q", Q)
        self._built().step(marginals)
        if marginals is not Q:
            Q[...] = marginals

    def klDivergence(self, Q: ArrayLike) -> float:
        """Up to a constant, and with each pair of points counted twice, as pydensecrf has it."""
        return self._built().divergence(self._shaped("Q", Q))

    def _shaped(self, name: str, values: ArrayLike) -> Array:
        array = checks.numbers(name, values)
        if array.shape != self._shape:
            raise InputError(f"{name} must be (labels, points) = {self._shape}, not {array.shape}")
        return unaries.as_planes(array)

    def _add(self, kernel: Kernel, grid: tuple[int, ...], compat: Any, normalization: int) -> None:
        mu, n_labels = checks.numbers("compat", compat), self._shape[0]
        if mu.ndim:
            coupling = kernels.coupling(
                Kernel(1, compatibility=mu if mu.ndim > 1 else np.diag(mu)), n_labels
            )
        else:
            coupling = kernels.coupling(Kernel(float(mu)), n_labels)
        space = kernels.space(kernel, np.ones(grid, bool), (0,) * len(grid))
        space = space._replace(is_faithful=True, powers=_POWERS[NormalizationType(normalization)])
        if normalization == NO_NORMALIZATION:  # The others divide the slice's factor out.
            coupling = coupling / (1 + 2.0 ** -len(space.scales))
        self._terms.append(Term(space, coupling))
        self._field = None

    def _built(self) -> Field:
        logits = np.zeros(self._shape, np.float32) if self._logits is None else self._logits
        self._field = self._field or Field(logits, self._terms)
        return self._field


class DenseCRF2D(DenseCRF):
    """Its points are an image's pixels, row by row. A width `sxy` is one number, or (x, y)."""

    def __init__(self, w: int, h: int, nlabels: int) -> None:
        self._grid = whole_number("h", h, 1), whole_number("w", w, 1)
        super().__init__(self._grid[0] * self._grid[1], nlabels)

    def addPairwiseGaussian(
        self,
        sxy: ArrayLike,
        compat: ArrayLike,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        self._add(Kernel(1, checks.lengths("sxy", sxy, 2)[::-1]), self._grid, compat, normalization)

    def addPairwiseBilateral(
        self,
        sxy: ArrayLike,
        srgb: ArrayLike,
        rgbim: ArrayLike,
        compat: ArrayLike,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        image = checks.numbers("rgbim", rgbim)
        if image.shape != (*self._grid, 3) or image.dtype != np.uint8:
            raise InputError(
                f"rgbim must be uint8 with the shape {(*self._grid, 3)}, not {image.dtype} with "
                f"{image.shape}: for other images, use create_pairwise_bilateral"
            )
        widths = checks.lengths("sxy", sxy, 2)[::-1], checks.lengths("srgb", srgb, 3)
        self._add(Kernel(1, widths[0], image.copy(), widths[1]), self._grid, compat, normalization)
