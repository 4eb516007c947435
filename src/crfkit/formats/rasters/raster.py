"""What every reader of images gives, and what every writer takes."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError

type Role = Literal["image", "scores", "labels", "mask"]
type Write = Callable[[tuple[slice, ...], Array], None]
"""Takes a window of the grid, and its values as (bands, *window)."""


class Footprint(NamedTuple):
    """Where a grid lies in the world."""

    frame: Any
    corners: Array
    """The outer corner of the first cell, and that of the last along each axis."""
    cell: float


@dataclass(frozen=True, eq=False)
class Raster:
    path: Path
    array: Any
    """It may be read only as it is sliced. Missing values are masked."""
    band_axis: Literal[0, -1, "unknown"] | None
    spacing: list[float] | None = None
    footprint: Footprint | None = None
    palette: Array | None = None
    """(values, 3): the colour of each label."""
    is_paletted_here: bool = False
    """Whether the file has only colours, so that their numbers mean nothing elsewhere."""
    is_see_through: bool = False
    """Whether masked values are transparent, as around scribbles, and not missing data."""
    is_logits: bool = False
    geo: dict[str, Any] | None = None
    nifti: Any = None


class Layout(NamedTuple):
    """An output. With no `n_bands` it has labels, and no axis for bands."""

    grid: tuple[int, ...]
    n_bands: int | None
    dtype: np.dtype[Any]
    nodata: int | None
    like: Raster

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid if self.n_bands is None else (self.n_bands, *self.grid)


@contextlib.contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Libraries raise all sorts of errors at a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path}: cannot be read: {error.__cause__ or error!s:.200}") from None


def sidecar(path: Path) -> Path | None:
    """A world file, such as a.pgw or a.pngw for a.png, or GDAL's own, which may give its place."""
    kind = path.suffix.lower()
    endings = f"{kind[:2]}{kind[-1]}w", f"{kind}w", ".wld"
    others = [path.with_suffix(case(end)) for end in endings for case in (str.lower, str.upper)]
    return next(filter(Path.exists, [*others, Path(f"{path}.aux.xml")]), None)


def check_fits(path: Path, shape: tuple[int, ...], dtype: Any, limit: Callable[[], int]) -> None:
    size = float(np.prod(shape, dtype=np.float64)) * np.dtype(dtype).itemsize
    if size > 1 << 27 and size > limit() / 2:
        raise InputError(
            f"{path}: this format is held whole, and {size / 1e9:.3g} GB is too much for the free "
            "memory: use GeoTIFF or .npy, which go by window"
        )


def filling(array: Array, layout: Layout) -> Write:
    """A writer into an array of the layout's shape."""
    bands = array[None] if layout.n_bands is None else array
    return lambda window, values: bands.__setitem__((slice(None), *window), values)
