"""Numeric tokens: rows of dense and sparse matrices, and arrays in feature dicts."""

from typing import Any

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.strings import SLACK, Strings, with_slack
from crfkit.errors import InputError
from crfkit.features.sequences import Sequences, is_sparse
from crfkit.formats.blocks import MAX_VALUE

_ZERO = ord("0")


def _first_out_of_range(values: Array) -> list[int] | None:
    if float(values.min(initial=0)) >= -MAX_VALUE and float(values.max(initial=0)) <= MAX_VALUE:
        return None
    place: list[int] = np.argwhere(~(np.abs(values.astype(float)) <= MAX_VALUE))[0].tolist()
    return place


def _range_error(value: Any, column: int, token: int) -> InputError:
    return InputError(f"column {column} is {value}, not a number within ±1e15", token=token)


def stack_rows(rows: Any, n_columns: int) -> Array:
    """Rows of numbers as one float32 matrix. Errors count the rows as tokens."""

    def convert(values: Any, shape: tuple[int, ...]) -> Array | None:
        try:
            array = np.asarray(values)
            array = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError, OverflowError):
            return None
        return array if array.shape == shape and array.dtype.kind in "biuf" else None

    matrix = convert(rows, (len(rows), n_columns))
    if matrix is None:
        token = next((t for t, row in enumerate(rows) if convert(row, (n_columns,)) is None), 0)
        found = " ".join(repr(rows[token]).split())
        raise InputError(f"expected a row of {n_columns} numbers, not {found:.40}", token=token)
    if place := _first_out_of_range(matrix):
        raise _range_error(matrix[tuple(place)], place[1], place[0])
    return matrix.astype(np.float32, copy=False)


def _matrices(sequences: Sequences, n_columns: int) -> list[Any]:
    """Each sequence that has tokens as a dense or a CSR matrix, with errors counting all tokens."""
    matrices = []
    edges = sequences.offsets.tolist()
    content: Any = sequences.content
    for rows, first, last in zip(content, edges, edges[1:], strict=False):
        if first == last:
            continue
        try:
            if not is_sparse(rows) and is_sparse(rows[0]):
                rows = _stack_sparse([_shaped_sparse(row, 1, n_columns) for row in rows])
            is_dense = not is_sparse(rows)
            matrices.append(
                stack_rows(rows, n_columns)
                if is_dense
                else _checked_sparse(rows, last - first, n_columns)
            )
        except InputError as error:
            error.token = first + (error.token or 0)
            raise
    return matrices


def _stack_sparse(matrices: list[Any]) -> Any:
    from scipy import sparse

    return sparse.vstack([m if is_sparse(m) else sparse.csr_array(m) for m in matrices], "csr")


def _shaped_sparse(matrix: Any, n_rows: int, n_columns: int) -> Any:
    if not is_sparse(matrix):
        raise InputError("this sequence mixes sparse rows with other tokens")
    matrix = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
    if matrix.shape != (n_rows, n_columns) or matrix.dtype.kind not in "biuf":
        raise InputError(f"expected rows of {n_columns} numbers, not the shape {matrix.shape}")
    return matrix


def _checked_sparse(matrix: Any, n_rows: int, n_columns: int) -> Any:
    matrix = _shaped_sparse(matrix, n_rows, n_columns)
    if place := _first_out_of_range(matrix.data):
        token = int(np.searchsorted(matrix.indptr, place[0], "right")) - 1
        raise _range_error(matrix.data[place[0]], matrix.indices[place[0]], token)
    return matrix


def row_bytes(matrix: Any) -> Strings:
    """Each row of a dense or CSR float32 matrix as a string, for finding the equal ones."""
    if is_sparse(matrix):
        words = np.column_stack([matrix.indices.astype(np.uint32), matrix.data.view(np.uint32)])
        return Strings.packed(with_slack(words.ravel()), 8 * matrix.indptr.astype(np.int64))
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * 4 * matrix.shape[1]
    return Strings.packed(with_slack(matrix.ravel()), offsets)


def checked_matrix(matrix: Any) -> Any:
    """A dense or CSR matrix of float32. Errors count its rows as tokens."""
    if is_sparse(matrix) and matrix.ndim == 2:
        return _checked_sparse(matrix, *matrix.shape).astype(np.float32)
    rows = np.asarray(matrix) if hasattr(matrix, "__array__") else matrix
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        return stack_rows(rows, rows.shape[1])
    if not (isinstance(rows, list | tuple) and rows and hasattr(rows[0], "__len__")):
        raise InputError(f"expected a matrix of numbers, not {' '.join(repr(matrix).split()):.40}")
    return stack_rows(rows, len(rows[0]))


def stack(matrices: list[Any]) -> Any:
    """Sparse if any of them is."""
    return _stack_sparse(matrices) if any(map(is_sparse, matrices)) else np.concatenate(matrices)


def dense_rows(sequences: Sequences, n_columns: int) -> Array:
    parts = [m.toarray() if is_sparse(m) else m for m in _matrices(sequences, n_columns)]
    return np.concatenate([np.empty((0, n_columns)), *parts], dtype=np.float32)


@kernel
def _spell_numbers(numbers: Array, data: Array, starts: Array, ends: Array) -> None:
    for i in range(len(numbers)):
        number, position = numbers[i], ends[i]
        while number > 0 or position == ends[i]:
            position -= 1
            data[position] = _ZERO + number % 10
            number //= 10
        starts[i] = position


def spell_numbers(numbers: Array) -> Strings:
    """Contiguous int64 numbers, none of them negative, in decimal."""
    digits = len(str(numbers.max(initial=0)))
    ends = digits * np.arange(1, len(numbers) + 1, dtype=np.int64)
    names = Strings(np.empty(digits * len(numbers) + SLACK, np.uint8), np.empty_like(ends), ends)
    _spell_numbers(numbers, *names)
    return names


def sparse_rows(sequences: Sequences, n_columns: int) -> tuple[Array, Strings, Array]:
    """Token offsets, attribute names and values. An attribute is named by its column number."""
    matrix = _stack_sparse([np.empty((0, n_columns), np.float32), *_matrices(sequences, n_columns)])
    matrix.eliminate_zeros()
    names = spell_numbers(matrix.indices.astype(np.int64).clip(0, n_columns))
    return matrix.indptr.astype(np.int64), names, matrix.data.astype(np.float32)
