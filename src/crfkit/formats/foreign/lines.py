"""The lines of a text model. It has bytes of any encoding, so it is not decoded as a whole."""

import numpy as np

from crfkit._native.jit import Array, kernel
from crfkit._native.numbers import parse_numbers
from crfkit._native.strings import Strings, with_slack
from crfkit._native.vectors import at
from crfkit.errors import InputError
from crfkit.formats.container import MAX_WEIGHT

_PIECE = 1 << 18  # It stays in the cache.


@kernel
def _find(data: Array, starts: Array, ends: Array, byte: int, places: Array) -> None:
    for i in range(len(places)):
        place = starts[i]
        while place < ends[i] and at(data, place) != byte:
            place += 1
        places[i] = place


def copied(strings: Strings) -> Strings:
    data, starts, ends = strings
    first, last = (starts[0], ends[-1]) if len(starts) else (0, 0)
    return Strings(with_slack(data[first:last]), starts - first, ends - first)


class ModelLines:
    """Hands out lines in order. Errors name a line of the run that was taken last.

    They lack the slack that most kernels need, until they are `copied`.
    """

    def __init__(self, data: bytes) -> None:
        if data.find(b"\r\n", 0, data.find(b"\n") + 1) >= 0:
            data = data.replace(b"\r\n", b"\n")
        self.ends_line = data.endswith(b"\n")
        buffer = np.frombuffer(data if self.ends_line else data + b"\n", np.uint8)
        firsts = range(0, len(buffer), _PIECE)
        ends = np.concatenate(
            [i + np.flatnonzero(buffer[i : i + _PIECE] == ord("\n")) for i in firsts]
        )
        starts = np.concatenate([[0], ends[:-1] + 1])
        size = len(ends) - int((starts == ends)[::-1].argmin())  # Less blank lines at the end.
        self._lines = Strings(buffer, starts[:size], ends[:size])
        self._first = self._next = 0

    @property
    def remaining(self) -> int:
        return len(self._lines.starts) - self._next

    def take(self, count: int) -> Strings:
        if count > self.remaining:
            raise InputError(f"it ends early, at line {len(self._lines.starts):,}")
        self._first, self._next = self._next, self._next + count
        return self._lines.take(slice(self._first, self._next))

    def paragraph(self) -> Strings:
        """The lines up to a blank one, which is skipped."""
        _, starts, ends = self._lines.take(slice(self._next, None))
        lines = self.take(int(np.append(starts == ends, True).argmax()) + 1)
        return lines.take(slice(-1))

    def expect(self, holds: Array | bool, what: str) -> None:
        if not np.all(holds):
            raise InputError(f"line {self._first + np.argmin(holds) + 1:,} is not {what}")

    def numbered(self, lines: Strings, separator: str, what: str) -> tuple[Array, Strings]:
        """Each line's whole number, and its text after the `separator` that follows."""
        data, starts, ends = lines
        places = np.empty_like(starts)
        _find(data, starts, ends, ord(separator), places)
        numbers = parse_numbers(Strings(data, starts, places))
        is_whole = (numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers))
        self.expect(is_whole & (places + 1 < ends), what)
        return numbers.astype(np.int64), Strings(data, places + 1, ends)

    def weights(self, spellings: Strings) -> Array:
        values = parse_numbers(spellings)
        self.expect(np.abs(values) <= MAX_WEIGHT, "a weight")
        return values
