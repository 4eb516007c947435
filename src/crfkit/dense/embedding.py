"""Finding each point's simplex in the permutohedral lattice, and numbering the vertices.

A linear map takes the lattice in d dimensions to the whole numbers Z^d. There, a point's simplex
starts at the floor of its coordinates and climbs one axis at a time, largest fraction first, and
the gaps between the sorted fractions are the barycentric weights.

A vertex z is known by the key z . r mod 2^64, for fixed random r. So no dimension or coordinate can
overflow it, and a neighbour's key is one addition away. Among a million vertices, the chance that
any two share a key is about 1 in 10^7.
"""

import functools
import hashlib
import math
from typing import Any, NamedTuple

import numpy as np

from crfkit._native.jit import Array, kernel, step, strict_step
from crfkit._native.strings import scramble
from crfkit._native.vectors import at, prefetch

BLOCK = 128
"""Points that kernels take at a time."""

NO_KEY = np.uint64(0x9E3779B97F4A7C15)  # Row 0's. A key of 0 is the origin's.
LINKED = np.uint32(1 << 31)
_AHEAD = 16


class Space(NamedTuple):
    """Points as features in units of a bandwidth: first their grid position, then their values.

    A point's features are (its position on each of `sizes`, its `values`) * `scales` + `shifts`.
    Positions run from the fastest axis to the slowest, and `values` is (points, features).
    """

    sizes: Array
    values: Array
    scales: Array
    shifts: Array
    is_faithful: bool = False
    """Whether to find the very vertices that Krähenbühl and Koltun's code does, with no shifts."""
    powers: tuple[int, int] = (1, 1)
    """How often a normalised lattice divides by the root of its row sums, before and after."""

    def centred(self, valid: Array, first: int = 0) -> Array:
        """(features, points) from the `first` on, in float32: less a median, and 0 if masked."""
        places = np.indices(valid.shape, np.float32, sparse=True)[::-1][: len(self.sizes)]
        sources = [*places, *self.values.T.reshape(-1, *valid.shape)][first:]
        planes, masked = np.empty((len(sources), *valid.shape), np.float32), ~valid
        sample = np.flatnonzero(valid)[:: np.count_nonzero(valid) // 1000 + 1]
        for plane, source, scale in zip(planes, sources, self.scales[first:].tolist(), strict=True):
            values = np.empty(valid.shape, np.result_type(source, np.float32))
            values[...] = source
            values[masked] = 0
            if len(sample):  # An outlier would carry a mean so far that rounding lost the rest.
                values -= np.partition(values.ravel()[sample], len(sample) // 2)[len(sample) // 2]
            values[masked] = 0
            plane[...] = values * min(scale, 1e30)
        return planes.reshape(len(planes), valid.size)


class Vertices(NamedTuple):
    """A hash table of rows, and each row's key and summed weight. Row 0 is no vertex."""

    slots: Array
    keys: Array
    counts: Array


@functools.cache
def lattice_map(n_dims: int) -> Array:
    """The matrix from features to Z^d, at the scale where filtering has unit variance.

    This is the embedding of Adams, Baek and Davis (2010), less its last coordinate.
    """
    axes = np.arange(1, n_dims + 1)
    elevation = np.triu(np.ones((n_dims + 1, n_dims)))
    elevation[axes, axes - 1] = -axes
    elevation *= np.sqrt(2 / 3 / (axes * (axes + 1)))
    return np.ascontiguousarray(elevation[:-1] - elevation[-1])


@functools.cache
def key_steps(n_dims: int) -> Array:
    """What a step along each of the d + 1 axes adds to a key. The last axis is -(1, ..., 1)."""
    steps = np.frombuffer(hashlib.shake_128(b"lattice").digest(8 * n_dims), "<u8") | np.uint64(1)
    return np.append(steps, np.uint64(-sum(steps.tolist()) % 2**64))


@step
def _read_features(space: Space, first: int, count: int, features: Array) -> None:
    stride = 1
    for axis, size in enumerate(space.sizes):
        per_stride, per_size = 1 / stride, 1 / size
        for i in range(BLOCK):  # Floating point, since integer division does not vectorise.
            steps = np.floor((first + i + 0.5) * per_stride)
            features[axis, i] = steps - size * np.floor((steps + 0.5) * per_size)
        stride *= size
    for band in range(space.values.shape[1]):
        row = len(space.sizes) + band
        for i in range(count):
            features[row, i] = at(space.values, (first + i, band))


@step
def _embed(features: Array, matrix: Array, shift: Array, places: Array) -> None:
    for a in range(len(matrix)):
        start = shift[a]
        for i in range(BLOCK):
            places[a, i] = start
        for b in range(len(matrix)):
            factor = matrix[a, b]
            for i in range(BLOCK):
                places[a, i] += factor * features[b, i]


@strict_step
def _embed_in_float32(features: Array, scales: Array, places: Array) -> None:
    """`_embed` times d + 1, rounded as the original is.

    Near a simplex's face, rounding decides which vertex exists, and the blur runs through it.
    """
    n_dims = len(scales)
    places[0] = 0  # The sum of the terms so far, which ends as coordinate 0.
    for a in range(n_dims, 0, -1):
        factor = np.float32(np.float32(math.sqrt(2 / 3) * (n_dims + 1)) / math.sqrt(a * (a + 1)))
        width = np.float32(1 / scales[a - 1])
        for i in range(BLOCK):
            term, total = np.float32(features[a - 1, i]) / width * factor, np.float32(places[0, i])
            places[a, i], places[0, i] = total - np.float32(a) * term, total + term
    for a in range(n_dims):
        for i in range(BLOCK):
            places[a, i] -= places[n_dims, i]


@step
def _find_simplices(unit: int, steps: Array, reals: Array, keys: Array) -> None:
    """Fill `keys`, and turn the places in `reals[0]`, in this `unit`, into weights.

    Corner a < d is the one reached along axis a.
    """
    n_dims, fractions, next_fractions = len(steps) - 1, reals[0], reals[1]
    per_unit = 1 / unit
    for i in range(BLOCK):
        keys[n_dims, i], fractions[n_dims, i], next_fractions[n_dims, i] = 0, 1, 0
    for a in range(n_dims):
        key_step = steps[a]
        for i in range(BLOCK):
            whole = np.floor(fractions[a, i] if unit == 1 else fractions[a, i] / unit)
            fractions[a, i] = (fractions[a, i] - whole * unit) * per_unit  # Ties stay ties.
            keys[n_dims, i] += np.uint64(np.int64(whole)) * key_step
    for a in range(n_dims):
        key_step = steps[a]
        for i in range(BLOCK):
            keys[a, i], next_fractions[a, i] = keys[n_dims, i] + key_step, 0
            next_fractions[n_dims, i] = max(next_fractions[n_dims, i], fractions[a, i])
        for b in range(n_dims):
            if b != a:
                _order_axes(a, b, steps[b], fractions, next_fractions, keys)
    for a in range(n_dims + 1):
        for i in range(BLOCK):
            fractions[a, i] -= next_fractions[a, i]


@step
def _order_axes(
    a: int, b: int, key_step: Any, fractions: Array, next_fractions: Array, keys: Array
) -> None:
    """Corner a has also climbed axis b if b comes first. Otherwise b may be next after it."""
    tie = -1e-300 if b < a else 0.0
    for i in range(BLOCK):
        other = at(fractions, (b, i))
        comes_first = other - fractions[a, i] > tie
        keys[a, i] += key_step if comes_first else np.uint64(0)
        next_fractions[a, i] = max(next_fractions[a, i], 0.0 if comes_first else other)


@step
def _home(key: Any, slots: Array) -> Any:
    return np.uint32(scramble(key)) & np.uint32(len(slots) - 1)


@step
def _probe(key: Any, slots: Array, keys: Array) -> Any:
    """The slot that holds the key's row, or else the empty one (0) where it belongs."""
    slot = np.uint64(_home(key, slots))
    while (slots[slot] != 0) & (keys[slots[slot]] != key):
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@step
def _first_probes(wanted: Array, slots: Array, rows: Array) -> None:
    """The row in each key's home slot. With no branch, many cache misses overlap."""
    for i in range(len(rows)):
        rows[i] = _home(wanted[i], slots)
    for i in range(len(rows)):
        rows[i] = slots[rows[i]]


@kernel
def locate(
    space: Space,
    mapping: tuple[Array, Array, Array],
    valid: Array,
    first_block: int,
    last_block: int,
    vertices: Vertices,
    n_rows: int,
    corners: Array,
    weights: Array,
    column: int,
    reals: Array,
    wanted: Array,
) -> tuple[int, int]:
    """Give each point its corners' rows and weights, and splat a 1 from it.

    It stops when `vertices` may be too short, and returns the next block and the rows so far.
    A point that is not valid gets weight 0, and adds no vertex.
    """
    (matrix, shift, steps), (slots, keys, counts) = mapping, vertices
    for block in range(first_block, last_block):
        if n_rows + len(steps) * BLOCK > len(keys):
            return block, n_rows
        is_valid = valid[block * BLOCK : (block + 1) * BLOCK]
        _read_features(space, block * BLOCK, len(is_valid), reals[2])
        if space.is_faithful:
            _embed_in_float32(reals[2], space.scales, reals[0])
        else:
            _embed(reals[2], matrix, shift, reals[0])
        _find_simplices(len(steps) if space.is_faithful else 1, steps, reals, wanted)
        for corner in range(len(steps)):
            rows, shares = corners[block, column + corner], weights[block, column + corner]
            _first_probes(wanted[corner], slots, rows)
            for i in range(len(is_valid)):
                share = np.float32(reals[0, corner, i])
                shares[i] = share if is_valid[i] else np.float32(0)
            shares[len(is_valid) :] = 0
            for i in range(len(is_valid)):
                key = wanted[corner, i]
                if keys[rows[i]] != key and is_valid[i]:
                    slot = _probe(key, slots, keys)
                    if not slots[slot]:
                        slots[slot], keys[np.uint64(n_rows)] = n_rows, key
                        n_rows += 1
                    rows[i] = slots[slot]
        for i in range(BLOCK):
            for place in range(np.uint64(column), np.uint64(column + len(steps))):
                counts[corners[block, place, i]] += weights[block, place, i]
    return last_block, n_rows


@kernel
def index_keys(keys: Array, first: int, last: int, slots: Array, owners: Array) -> None:
    """Enter rows `first` to `last` in `slots`. A row's owner is the first row with its key."""
    for row in range(first, last):
        prefetch(slots, _home(at(keys, min(row + _AHEAD, last - 1)), slots))
        slot = _probe(at(keys, row), slots, keys)
        if not slots[slot]:
            slots[slot] = row
        owners[row] = slots[slot]


@step
def _link(keys: Array, slots: Array, key_step: Any, wanted: Array, ahead: Array) -> None:
    """Find each row's next vertex along one axis, or 0."""
    for first in range(0, len(keys), len(wanted)):
        rows = ahead[first : first + len(wanted)]
        for i in range(len(rows)):
            wanted[i] = at(keys, first + i) + key_step
        _first_probes(wanted, slots, rows)
        for i in range(len(rows)):
            rows[i] |= LINKED * np.uint32((rows[i] != 0) & (keys[rows[i]] != wanted[i]))
        for i in range(len(rows)):
            if rows[i] >= LINKED:
                rows[i] = slots[_probe(wanted[i], slots, keys)]


@kernel
def list_chains(
    keys: Array,
    slots: Array,
    rows: Array,
    steps: Array,
    axes: tuple[int, int],
    wanted: Array,
    scratch: Array,
    chains: Array,
    spans: Array,
) -> None:
    """For a range of axes, list each unbroken run of `rows`, with `LINKED` on all but its last.

    A row of `spans` gets (axis, 0, the list's length). The first axis lists every vertex, for the
    blur to scale, and the others leave out those with no neighbour.
    """
    for axis in range(axes[0], axes[1]):
        _link(keys, slots, steps[axis], wanted, scratch[0])
        length = _follow_links(rows, scratch[0], axis == 0, scratch[1], chains[axis])
        spans[axis, 0], spans[axis, 1], spans[axis, 2] = axis, 0, length


@step
def _follow_links(rows: Array, ahead: Array, keeps_lone: bool, heads: Array, chains: Array) -> Any:
    heads[:] = 0
    for row in rows:
        heads[ahead[row]] = 1
    for i in range(len(rows)):  # `rows` ascends, so this overwrites no mark that is yet to be read.
        heads[i] = rows[i] * ((heads[rows[i]] == 0) & (keeps_lone | (ahead[rows[i]] != 0)))
    n_heads = length = np.uint64(0)
    for i in range(len(rows)):
        row = heads[n_heads] = heads[i]
        n_heads += np.uint64(row != 0)
    for head in range(n_heads):
        row = heads[head]
        while row:
            chains[length] = row | LINKED * np.uint32(ahead[row] != 0)
            row, length = ahead[row], length + np.uint64(1)
    return length


def empty_slots(n_keys: int) -> Array:
    """A hash table that so many keys fill to a third at most, or less while it fits the cache."""
    size = max(3 * n_keys, min(12 * n_keys, 1 << 17))
    return np.zeros(1 << math.ceil(math.log2(size)), np.uint32)
