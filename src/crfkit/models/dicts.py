"""Rows of numbers as dicts, a few times faster than `dict(zip(keys, row))` makes them."""

from typing import Any

from crfkit._native import objects
from crfkit._native.jit import Array, kernel_with_gil


@kernel_with_gil
def _fill(dicts: int, keys: int, rows: Array) -> bool:
    """Each dict has the keys already, so only a new number can lack memory."""
    for t in range(len(rows)):
        target = objects.list_item(dicts, t)
        for j in range(rows.shape[1]):
            value = objects.new_float(rows[t, j])
            if not value:
                objects.clear_error()
                return False
            objects.dict_set(target, objects.list_item(keys, j), value)
            objects.release(value)
    return True


def as_dicts(keys: list[Any], rows: Array) -> list[dict[Any, float]]:
    """`keys` are distinct strings or integers, and `rows` has a float64 for each."""
    blank = dict.fromkeys(keys, 0.0)
    dicts, own_keys = [blank.copy() for _ in range(len(rows))], list(blank)
    if not _fill(id(dicts), id(own_keys), rows[:, : len(blank)]):
        raise MemoryError
    return dicts
