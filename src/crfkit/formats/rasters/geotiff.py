"""GeoTIFF, and the TIFFs that Pillow cannot read, through rasterio and by window."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.formats.rasters.raster import Footprint, Layout, Raster, Role, Write, decoding, extra
from crfkit.formats.text import atomic_path

_CACHE_BYTES = 300_000_000  # GDAL would take a twentieth of the machine's memory.
_BLOCK = 128


def _open(rasterio: Any, name: Any, *mode: str, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(name, *mode, **options)


class _Bands:
    """A dataset as an array (bands, H, W)."""

    def __init__(self, path: Path, dataset: Any, role: Role) -> None:
        self._path, self._dataset = path, dataset
        flags = {flag.name for band in dataset.mask_flag_enums for flag in band}
        # GDAL calls any fourth byte band an alpha, even one of four classes.
        self._is_masked = flags != {"all_valid"} and (role == "image" or "alpha" not in flags)
        self._has_alpha, self._nodata = (
            "alpha" in flags,
            dataset.nodata if flags == {"nodata"} else None,
        )
        self._colours = palette(dataset) if role == "image" else None
        self.shape = (dataset.count if self._colours is None else 3, *dataset.shape)
        self.dtype = np.dtype(dataset.dtypes[0] if self._colours is None else np.uint8)

    def __getitem__(self, index: tuple[slice, slice, slice]) -> Array:
        window = tuple((part.start, part.stop) for part in index[1:])
        with decoding(self._path):
            data, missing = self._dataset.read(window=window), None
            if self._nodata is not None:  # GDAL would read it all again to compare.
                missing = np.isnan(data) if np.isnan(self._nodata) else data == self._nodata
            elif self._is_masked:
                missing = (
                    self._dataset.read_masks(1 if self._has_alpha else None, window=window) == 0
                )
        if self._colours is not None:
            data = self._colours.T[:, data[0]]
        if missing is None:
            return np.asarray(data)
        return np.ma.masked_array(data, np.broadcast_to(missing, data.shape))


def palette(dataset: Any) -> Array | None:
    if dataset.colorinterp[0].name != "palette":
        return None
    return np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]


def _geo(dataset: Any) -> tuple[dict[str, Any], Footprint | None]:
    geo = {"rpcs": dataset.rpcs} if dataset.rpcs else {}
    if dataset.transform.is_identity:
        points, crs = dataset.gcps
        return geo | ({"gcps": points, "crs": crs} if points else {}), None
    ends = [(0, 0), (0, dataset.height), (dataset.width, 0)]
    corners = np.array([dataset.transform * end for end in ends])
    footprint = Footprint(dataset.crs, corners, max(dataset.res))
    return geo | {"crs": dataset.crs, "transform": dataset.transform}, footprint


def read(path: Path, role: Role, resources: contextlib.ExitStack) -> Raster:
    rasterio = extra("rasterio", "geo", path)
    resources.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES))
    # Naming the driver keeps GDAL from following a file that only points at others.
    driver = "PNG" if path.suffix.lower() == ".png" else "GTiff"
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
    rasterio = extra("rasterio", "geo", path)
    if len(layout.grid) != 2:
        raise InputError(f"{path}: TIFF is written only in 2-D: write .npy, or .nii.gz")
    profile = {
        "driver": "GTiff",
        "height": layout.grid[0],
        "width": layout.grid[1],
        "count": layout.n_bands or 1,
        "dtype": layout.dtype.name,
        "nodata": layout.nodata,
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
                yield lambda window, values: dataset.write(
                    values, window=tuple((part.start, part.stop) for part in window)
                )
            with _open(rasterio, name) as written:  # GDAL does not raise what fails as it closes.
                if not all(written.block_size(1, *index) for index, _ in written.block_windows(1)):
                    raise rasterio.errors.RasterioError("a block is missing")
                written.checksum(1)
        except rasterio.errors.RasterioError as error:
            cause = error.__cause__ or error
            raise InputError(f"{path}: cannot be written: is the disk full? ({cause})") from None
