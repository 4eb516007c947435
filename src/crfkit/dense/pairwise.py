"""The pairwise terms of one field, each on the filter that suits it."""

from collections.abc import Sequence

import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import grid
from crfkit.dense.cells import Cells
from crfkit.dense.embedding import Space
from crfkit.dense.kernels import Term
from crfkit.dense.lattice import Lattices, mass_correction
from crfkit.dense.memory import Budget
from crfkit.dense.planes import mix
from crfkit.dense.window import WindowFilter
from crfkit.errors import InputError

NORMALIZATIONS = ("symmetric", "none")


def is_normalised(normalization: str) -> bool:
    if not isinstance(normalization, str) or normalization not in NORMALIZATIONS:
        raise InputError(f'normalization must be "symmetric" or "none", not {normalization!r:.40}')
    return normalization == "symmetric"


def _suits_grid(space: Space) -> bool:
    is_positional = not (space.values.size or space.is_faithful)
    return is_positional and min(space.scales) * grid.WIDEST.get(len(space.sizes), 0) >= 1


def _windows(
    terms: Sequence[Term], cells: Cells, valid: Array, normalised: bool, n_threads: int
) -> list[tuple[WindowFilter, Array]]:
    """Filters with their couplings. Those of Potts kernels are one, whose coupling is no matrix."""
    potts = [term for term in terms if not np.ndim(term.coupling)]
    groups = [([space], [1.0], np.asarray(matrix)) for space, matrix in terms if np.ndim(matrix)]
    if potts:
        groups.append(([t.space for t in potts], [float(t.coupling) for t in potts], np.ones(())))
    return [
        (WindowFilter(cells, valid, spaces, gains, normalised, n_threads), coupling)
        for spaces, gains, coupling in groups
    ]


class Pairwise:
    """Turns marginals (classes, points) into the scores that the other points give each point.

    The lattices' part goes through `lattices`, and the rest comes from `local_scores`. A normalised
    kernel lets each point hear itself too, as in Krähenbühl and Koltun's code.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        valid: Array,
        n_classes: int,
        normalised: bool,
        n_threads: int,
        budget: Budget,
        cells: Cells | None = None,
    ) -> None:
        """With `cells`, the kernels are cut off at their window."""
        self._cells, self._n_threads, self._windows = cells, n_threads, []
        if cells:
            self._windows, terms = _windows(terms, cells, valid, normalised, n_threads), []
        spaces, self.couplings = [term.space for term in terms], [term.coupling for term in terms]
        self._grid = None
        on_grid = next((i for i, space in enumerate(spaces) if _suits_grid(space)), None)
        if on_grid is not None:
            budget.take(4 * valid.size * (2 + min(n_threads, n_classes)))
            bandwidths = (1 / spaces.pop(on_grid).scales[::-1]).tolist()
            self._grid = grid.GridFilter(valid, bandwidths, normalised, n_threads)
            self._grid_coupling = self.couplings.pop(on_grid)
        lattices = self.lattices = Lattices(
            spaces, valid.ravel(), n_classes, normalised, n_threads, budget
        )
        self._echoes: list[tuple[float | Array, Array]] = []
        if self._windows:
            budget.take(12 * valid.size * n_classes)
        if not normalised:
            budget.take(4 * valid.size * (3 * n_classes + len(spaces)))
            for i, space in enumerate(spaces):
                self.couplings[i] = self.couplings[i] * mass_correction(len(space.scales))
                self._echoes.append((-self.couplings[i], lattices.self_weights(i)))

    @property
    def reads_marginals(self) -> bool:
        return bool(self._grid or self._echoes or self._windows)

    def local_scores(self, marginals: Array) -> Array:
        """The scores that do not pass through `lattices`, or no rows. It spoils `marginals`."""
        if self._cells and self._windows:
            pooled = self._cells.mean(marginals)
            heard = [
                window.apply(
                    mix(matrix, pooled, np.empty_like(pooled), self._n_threads)
                    if matrix.ndim
                    else pooled
                )
                for window, matrix in self._windows
            ]
            return self._cells.enlarge(sum(heard[1:], heard[0]))
        echo = None
        for coupling, own in self._echoes:  # The lattice lets each point hear itself: undo that.
            if isinstance(coupling, np.ndarray):
                part = mix(coupling, marginals, np.empty_like(marginals), self._n_threads)
                part *= own
            else:
                part = marginals * (coupling * own)
            echo = part if echo is None else np.add(echo, part, out=echo)
        if self._grid is None:
            return marginals[:0] if echo is None else echo
        gain, out = self._grid_coupling, marginals if echo is None else echo
        if isinstance(gain, np.ndarray):
            mix(gain, marginals, marginals, self._n_threads)
            gain = 1.0
        self._grid.apply(marginals, out, gain, adds=echo is not None)
        return out

    def diagonal(self) -> Array:
        """What a single normalised filter returns to each point of its own value."""
        return self._grid.norms.ravel() ** 2 if self._grid else self.lattices.self_weights(0)

    def scores(self, marginals: Array) -> Array:
        """All of the scores, in a new array."""
        if not self.couplings:
            return self.local_scores(marginals.copy())
        result = self.lattices.filter(marginals, self.couplings)
        if self.reads_marginals:
            result += self.local_scores(marginals.copy())
        return result
