"""Exact inference, by a junction tree that is planned once for any scores."""

import math

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.offsets import offsets_of
from crfkit.errors import TooLargeError
from crfkit.graph import buckets as passes
from crfkit.graph.buckets import LOGARITHMS, MAXIMA, PRODUCTS, Buckets, Work
from crfkit.graph.ordering import Elimination, find_order
from crfkit.graph.structure import DeadEnd, Structure

BLOCK = 1536
MEMORY = 2**31

_SAMPLE_CELLS = 1 << 20
_MEASURED_ENTRIES = 1e13  # Up to here, a refusal can say how much memory would do.


@kernel
def _shift_tables(offsets: Array, scores: Array, out: Array, peaks: Array, depths: Array) -> None:
    """Take each table's largest score off it, and note how far below that its finite ones go."""
    for table in range(len(peaks)):
        peak, least = -math.inf, math.inf
        for i in range(offsets[table], offsets[table + 1]):
            peak = max(peak, scores[i])
            least = min(least, scores[i] if scores[i] > -math.inf else least)
        peaks[table] = peak if peak > -math.inf else 0.0
        depths[table] = min(least - peaks[table], 0.0)
        for i in range(offsets[table], offsets[table + 1]):
            out[i] = scores[i] - peaks[table]


@kernel
def _separator_strides(
    sizes: Array, offsets: Array, separators: Array, strides: Array, totals: Array
) -> None:
    for bucket in range(len(totals)):
        totals[bucket] = 1
        for i in range(offsets[bucket + 1] - 1, offsets[bucket] - 1, -1):
            strides[i] = totals[bucket]
            totals[bucket] *= sizes[separators[i]]


def table_bytes(structure: Structure) -> float:
    """For the scores and their marginals, with Potts tables spelled out."""
    return 16 * float(structure.offsets[-1] + np.square(structure.potts_sizes, dtype=float).sum())


class Plan:
    """An order of elimination, given the `known` states, where -1 is unknown, and what it needs."""

    def __init__(
        self, structure: Structure, known: Array | int, memory: float, insists: bool = False
    ) -> None:
        """If it does not fit in `memory` and the caller `insists`, it raises an error."""
        self.known = np.where(structure.sizes == 1, 0, known)
        self.sizes = np.where(self.known >= 0, 1, structure.sizes)
        needed = table_bytes(structure)
        most_stored = max(memory - needed, 0) / 8
        ceiling = max(1e4 * most_stored, _MEASURED_ENTRIES if insists else 0)
        self.elimination = found = find_order(structure, self.sizes, most_stored, ceiling)
        needed += 8 * (found.stored + (self._working_room(found) if found.is_whole else 0))
        self.fits = found.is_whole and needed <= memory
        if insists and not self.fits:
            bound = "about" if found.is_whole else "at least"
            raise TooLargeError(
                f"exact inference needs {bound} {needed / 1e9:.3g} GB, and may take "
                f"{memory / 1e9:.3g} GB: the best order found has a width of {bound} "
                f"{found.width}. Raise the memory, or use an approximate method"
            )

    def _working_room(self, found: Elimination) -> float:
        """Room for the marginals of the messages into one bucket, and for two copies of a block."""
        ranks, is_child = np.argsort(found.order), np.diff(found.offsets) > 0
        members, firsts = found.separators[: found.offsets[-1]], found.offsets[:-1][is_child]
        if not len(members):
            return 0.0
        entries = np.exp(np.add.reduceat(np.log(self.sizes[members]), firsts).clip(max=460))
        arriving = np.bincount(np.minimum.reduceat(ranks[members], firsts), entries).max()
        blocks = entries.clip(max=max(BLOCK, self.sizes.max())) * self.sizes[found.order][is_child]
        return float(arriving + 2 * blocks.max())


def _spelled_out(structure: Structure) -> tuple[Structure, Array | None]:
    """The same with full tables for Potts factors, and where each score comes from, or -1 for 0."""
    if not structure.is_potts.any():
        return structure, None
    sizes = structure.potts_sizes
    lengths = np.where(sizes, sizes**2, np.diff(structure.offsets))
    offsets, tables = offsets_of(lengths), np.repeat(np.arange(len(sizes)), lengths)
    within, is_potts = np.arange(offsets[-1]) - offsets[tables], sizes[tables] > 0
    cells = structure.offsets[tables] + within * ~is_potts
    cells[within % (sizes[tables] + 1) > 0] = -1
    return structure._replace(offsets=offsets, is_potts=np.zeros_like(structure.is_potts)), cells


class JunctionTree:
    def __init__(self, structure: Structure, plan: Plan) -> None:
        structure, self._cells = _spelled_out(structure)
        self._structure = structure
        self._known = plan.known
        order, offsets, members, *_ = plan.elimination
        n, self._ranks = len(order), np.argsort(order)
        sizes, widths = plan.sizes[order], np.diff(offsets)
        owners = np.repeat(np.arange(n), widths)
        separators = np.sort(owners * n + self._ranks[members[: offsets[-1]]]) % max(n, 1)
        message_strides, entries = np.empty_like(separators), np.empty(n, np.int64)
        _separator_strides(sizes, offsets, separators, message_strides, entries)
        self._n_scores, self._first_child = int(structure.offsets[-1]), len(structure.offsets) - 1
        message_offsets, children = self._n_scores + offsets_of(entries), np.flatnonzero(widths)

        # The inputs are the variables' tables, the factors' and the messages, in that order.
        observed, is_free = np.maximum(plan.known, 0), plan.known[structure.variables] < 0
        port_ranks = self._ranks[structure.variables]
        homes = structure.per_factor(
            np.minimum, np.where(is_free, port_ranks, port_ranks + n)
        ) % max(n, 1)
        shifts = structure.per_factor(np.add, structure.strides * observed[structure.variables])
        homes = np.concatenate([self._ranks, homes, separators[offsets[children]]])
        tables = np.concatenate([np.arange(n), structure.tables, self._first_child + children])
        starts = np.concatenate([structure.offsets[:-1], message_offsets])[tables]
        starts[: n + len(shifts)] += np.concatenate([observed, shifts])
        message_items = n + len(shifts) + np.repeat(np.arange(len(children)), widths[children])
        items = np.concatenate([np.arange(n), n + structure.factors[is_free], message_items])
        axes = np.concatenate([self._ranks, port_ranks[is_free], separators])
        strides = np.concatenate(
            [np.ones(n, np.int64), structure.strides[is_free], message_strides]
        )

        by_bucket = np.argsort(homes, kind="stable")
        items = np.argsort(by_bucket)[items]
        by_item, n_inputs = np.argsort(items, kind="stable"), np.bincount(homes, minlength=n)
        self._buckets = Buckets(
            sizes,
            offsets,
            separators,
            message_offsets,
            offsets_of(n_inputs),
            starts[by_bucket],
            tables[by_bucket],
            offsets_of(np.bincount(items, minlength=len(homes))),
            axes[by_item],
            strides[by_item],
        )
        self._uses = np.bincount(tables, minlength=self._first_child)[: self._first_child]
        self._work = self._new_work(n_inputs, entries, int(widths.max(initial=0)))
        self._values, self._scales = np.empty(message_offsets[-1]), np.empty(n)

    def _new_work(self, n_inputs: Array, entries: Array, width: int) -> Work:
        sizes = self._buckets.sizes
        blocks = np.minimum(entries, max(BLOCK, sizes.max(initial=0)))
        block, cells = int(blocks.max(initial=1)), int((blocks * sizes).max(initial=1))
        most_outer = int(n_inputs[entries > BLOCK].max(initial=0))
        return Work(
            BLOCK,
            np.empty(len(sizes), np.int64),
            np.empty(width + 1, np.int64),
            np.empty((n_inputs.max(initial=0), width + 1), np.int64),
            np.empty((most_outer + 1, 4), np.int64),
            np.empty((most_outer + 1, block), np.int64),
            np.empty(cells),
            np.empty(cells),
            np.empty(max(block, sizes.max(initial=0)) + 16),
        )

    def _upward(self, scores: Array, mode: int) -> tuple[float, int]:
        """log Z, or with MAXIMA the best score; and the mode that it took."""
        peaks, depths = np.empty(self._first_child), np.zeros(self._first_child + len(self._scales))
        tables = self._values[: self._n_scores]
        full = scores if self._cells is None else np.append(scores, 0)[self._cells]
        _shift_tables(self._structure.offsets, full, tables, peaks, depths)
        if mode == PRODUCTS:
            np.exp(tables, out=tables)
        status = passes.upward(self._buckets, self._values, depths, self._scales, mode, self._work)
        if status == passes.UNDERFLOW:
            return self._upward(scores, LOGARITHMS)
        if status != passes.DONE:
            raise DeadEnd("", token=int(np.argmax(self._ranks == status)))
        return float((peaks * self._uses).sum() + self._scales.sum()), mode

    def log_partition(self, scores: Array) -> float:
        return self._upward(scores, PRODUCTS)[0]

    def marginals(self, scores: Array, of_factors: bool) -> tuple[float, Array]:
        """log Z and the marginals. Those of factors, none Potts, are summed by table."""
        log_partition, mode = self._upward(scores, PRODUCTS)
        buckets, n_out = self._buckets, self._n_scores if of_factors else self._structure.n_states
        is_message = buckets.tables >= self._first_child
        entries = np.diff(buckets.message_offsets)[
            np.maximum(buckets.tables - self._first_child, 0)
        ]
        ends = offsets_of(entries * is_message)
        within = ends[:-1] - np.repeat(
            ends[buckets.input_offsets[:-1]], np.diff(buckets.input_offsets)
        )
        targets = np.where(
            is_message, n_out + within, np.where(buckets.starts < n_out, buckets.starts, -1)
        )
        out = np.zeros(n_out + np.diff(ends[buckets.input_offsets]).max(initial=0))
        passes.downward(
            buckets, self._values, self._first_child, self._scales, mode, self._work, targets, out
        )
        return log_partition, out[:n_out].copy()

    def best(self, scores: Array) -> Array:
        self._upward(scores, MAXIMA)
        labels: Array = self._trace_back(MAXIMA, np.empty((1, len(self._ranks))))[0]
        return labels

    def sample(self, scores: Array, n: int, random: np.random.Generator) -> Array:
        mode, labels = self._upward(scores, PRODUCTS)[1], np.empty((n, len(self._ranks)), np.int64)
        for part in np.array_split(labels, 1 + labels.size // _SAMPLE_CELLS):
            part[:] = self._trace_back(mode, random.random(part.shape))
        return labels

    def _trace_back(self, mode: int, uniforms: Array) -> Array:
        labels = np.empty(uniforms.shape, np.int64)
        passes.trace_back(self._buckets, self._values, mode, uniforms, labels, self._work.row)
        return np.where(self._known >= 0, self._known, labels[:, self._ranks])
