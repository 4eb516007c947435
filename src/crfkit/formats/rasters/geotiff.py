"""GeoTIFF, and the TIFFs that Pillow cannot read, through rasterio and by window."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError, require
from crfkit.formats.outputs import atomic_path
from crfkit.formats.rasters.raster import Footprint, Layout, Raster, Role, Write, decoding

_CACHE_BYTES = 300_000_000  # GDAL would take a twentieth of the machine's memory.
_BLOCK = 128


def _open(rasterio: Any, name: Any, *mode: str, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(name, *mode, **options)


def _has_alpha(dataset: Any) -> bool:
    """GDAL calls any fourth byte band an alpha, even infrared. A real one is mostly on or off."""
    if dataset.colorinterp[-1].name != "alpha":
        return False
    sample = dataset.read(out_shape=(dataset.count, *np.minimum(dataset.shape, 256)))
    is_on = sample[-1] == (1 if sample.dtype.kind == "f" else np.iinfo(sample.dtype).max)
    return bool(sample[:-1, is_on].any() and np.mean(is_on | (sample[-1] == 0)) > 0.9)


class _Bands:
    """A dataset as an array (bands, H, W)."""

    def __init__(self, path: Path, dataset: Any, role: Role) -> None:
        self._path, self._dataset, self._has_alpha = path, dataset, _has_alpha(dataset)
        self._flags = {flag.name for band in dataset.mask_flag_enums for flag in band}
        self._colours, count = None if role == "labels" else palette(dataset), dataset.count
        self.dtype = np.dtype(dataset.dtypes[0])
        if self._colours is not None:
            is_grey = (self._colours == self._colours[:, :1]).all()
            if role == "scores" and not is_grey:
                raise InputError(f"{path}: this has a colour table: does it hold labels?")
            if role != "image":
                self._colours = self._colours.max(axis=1, keepdims=True)
            self.dtype, count = self._colours.dtype, self._colours.shape[1]
        self.shape = (count - self._has_alpha, *dataset.shape)
        self._scaling = None
        if role == "scores" and (set(dataset.scales), set(dataset.offsets)) != ({1}, {0}):
            self.dtype = np.dtype(np.float32)
            self._scaling = np.array([dataset.scales, dataset.offsets], self.dtype)[
                :, : self.shape[0], None, None
            ]

    def __getitem__(self, index: tuple[slice, slice, slice]) -> Array:
        window = tuple((part.start, part.stop) for part in index[1:])
        with decoding(self._path):
            data, missing = self._dataset.read(window=window), np.array(False)
            if self._has_alpha:
                data, missing = data[:-1], data[-1] == 0
            elif self._flags == {"nodata"} and data.dtype.kind != "f":
                missing = data == self._dataset.nodata  # GDAL would read it all again.
            elif not self._flags & {"all_valid", "alpha"}:
                missing = self._dataset.read_masks(window=window) == 0
        if self._colours is not None:
            data = self._colours.T[:, data[0]]
        if self._scaling is not None:
            data = (data * self._scaling[0] + self._scaling[1]).astype(self.dtype)
            missing = np.asarray(missing.all(axis=0)) if missing.ndim == 3 else missing
        return np.ma.masked_array(data, np.broadcast_to(missing, data.shape))


def enlarged(
    geo: dict[str, Any], coarse: Sequence[int], grid: Sequence[int]
) -> dict[str, Any] | None:
    """The place of a finer grid over the same area."""
    if "transform" not in geo:
        return geo if tuple(coarse) == tuple(grid) else None
    t, (y, x) = geo["transform"], np.divide(coarse, grid).tolist()
    return geo | {"transform": type(t)(t.a * x, t.b * y, t.c, t.d * x, t.e * y, t.f)}


def palette(dataset: Any) -> Array | None:
    if dataset.colorinterp[0].name != "palette":
        return None
    return np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]


def _geo(dataset: Any) -> tuple[dict[str, Any], Footprint | None]:
    geo = {"rpcs": dataset.rpcs} if dataset.rpcs else {}
    if dataset.transform.is_identity:
        points, crs = dataset.gcps
        return geo | ({"gcps": points, "crs": crs} if points else {"crs": dataset.crs}), None
    ends = [(0, 0, 1), (0, dataset.height, 1), (dataset.width, 0, 1)]
    corners = ends @ np.reshape(tuple(dataset.transform)[:6], (2, 3)).T
    footprint = Footprint(dataset.crs, corners, max(dataset.res))
    return geo | {"crs": dataset.crs, "transform": dataset.transform}, footprint


def place(path: Path, driver: str) -> tuple[dict[str, Any], Footprint] | None:
    """What a sidecar says of a picture."""
    with _open(require("rasterio", "geo", path), path.resolve(), driver=driver) as dataset:
        geo, footprint = _geo(dataset)
    return footprint and (geo, footprint)


def read(path: Path, role: Role, is_tiff: bool, resources: contextlib.ExitStack) -> Raster:
    rasterio = require("rasterio", "geo", path)
    resources.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES))
    # Naming the driver keeps GDAL from following a file that only points at others.
    driver = "GTiff" if is_tiff else "PNG"
    dataset = resources.enter_context(_open(rasterio, path.resolve(), driver=driver))
    if len(dataset.subdatasets) > 1:
        pages = []
        for name in dataset.subdatasets:
            with _open(rasterio, name, driver=driver) as page:
                pages.append(page.read(1) if page.count == 1 else np.moveaxis(page.read(), 0, -1))
        return Raster(path, np.stack(pages), "unknown")
    geo, footprint = _geo(dataset)
    colours = palette(dataset) if role == "labels" else None
    return Raster(path, _Bands(path, dataset, role), 0, None, footprint, colours, geo=geo)


@contextlib.contextmanager
def writer(path: Path, layout: Layout) -> Iterator[Write]:
    rasterio = require("rasterio", "geo", path)
    profile = {
        "driver": "GTiff",
        "height": layout.grid[0],
        "width": layout.grid[1],
        "count": layout.n_bands or 1,
        "dtype": layout.dtype.name,
        "nodata": math.nan if layout.n_bands else layout.nodata,
        "tiled": True,
        "blockxsize": _BLOCK,
        "blockysize": _BLOCK,
        "compress": "deflate",
        "zlevel": 3,
        "bigtiff": "if_safer",
        **(layout.like.geo or {}),
    }
    with (
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False),
        atomic_path(path) as name,
    ):
        try:
            with _open(rasterio, name, "w", **profile) as dataset:
                if layout.like.palette is not None and layout.dtype == np.uint8:
                    dataset.write_colormap(
                        1, dict(enumerate(map(tuple, layout.like.palette[:256].tolist())))
                    )

                def write(window: tuple[slice, ...], values: Array) -> None:
                    if layout.n_bands:
                        values = np.where(values.any(axis=0), values, np.float32(np.nan))
                    dataset.write(values, window=tuple((part.start, part.stop) for part in window))

                yield write
            with _open(rasterio, name) as written:  # GDAL does not raise what fails as it closes.
                if not all(written.block_size(1, *index) for index, _ in written.block_windows(1)):
                    raise rasterio.errors.RasterioError("a block is missing")
                written.checksum(1)
        except rasterio.errors.RasterioError:
            raise InputError(f"{path}: cannot be written: is the disk full?") from None
