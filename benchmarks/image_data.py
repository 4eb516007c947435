"""The image sets, and larger inputs made from them."""

import nibabel
import numpy as np
import rasterio
from PIL import Image
from scipy.special import softmax


def _enlarged(planes, size, region=None):
    """Bilinearly, to (height, width)."""
    pictures = (Image.fromarray(plane) for plane in planes.astype(np.float32))
    return np.stack([picture.resize(size[::-1], Image.BILINEAR, region) for picture in pictures])


def _voc_logits(coarse, shape):
    """The image was at the top left of 513 x 513, with the logits' corners on the canvas's."""
    for axis in (1, 2):
        cells, fractions = np.divmod(np.arange(shape[axis - 1]), 16)
        shares = np.expand_dims(fractions / np.float32(16), (0, 3 - axis))
        coarse = (1 - shares) * coarse.take(cells, axis) + shares * coarse.take(cells + 1, axis)
    return coarse.astype(np.float32)


def labelled(data, name):
    """(images, probabilities, masks) of msrc21/train, msrc21/test or voc7."""
    folder, scenes = data / "images" / name, []
    for path in sorted(folder.glob("images/*.png")):
        image, coarse = np.array(Image.open(path)), np.load(folder / f"logits/{path.stem}.npz")
        enlarge = _voc_logits if name == "voc7" else _enlarged
        logits = enlarge(coarse["logits"].astype(np.float32), image.shape[:2])
        mask = np.array(Image.open(folder / "masks" / path.name))
        scenes.append((image, np.ascontiguousarray(softmax(logits, axis=0)), mask))
    return tuple(zip(*scenes, strict=True))


def likely_everywhere(n_classes, shape):
    """Smooth random probabilities, in which every class wins somewhere."""
    logits = np.random.default_rng(0).normal(0, 3, (n_classes, 24, 32))
    return softmax(_enlarged(logits, shape), axis=0)


def mosaic(images, probabilities, shape):
    """Photographs side by side at their own size, since an enlarged one has little detail."""
    image = np.zeros((*shape, 3), np.uint8)
    result = np.zeros((len(probabilities[0]), *shape), np.float32)
    places = [(top, left) for top in range(0, shape[0], 330) for left in range(0, shape[1], 330)]
    for i, (top, left) in enumerate(places):
        part = image[top : top + 330, left : left + 330]
        height, width = part.shape[:2]
        part[:] = images[i % len(images)][:height, :width]
        planes = probabilities[i % len(images)][:, :height, :width]
        result[:, top : top + height, left : left + width] = planes
    return image, result


def brain(data):
    """The volume as 8-bit levels, and the probabilities that its source's demo uses."""
    folder = data / "images/brain_mri_3d"
    volume, mask = (
        nibabel.load(folder / f"{n}.nii.gz").get_fdata() for n in ("image", "initial_mask")
    )
    lesion = (0.1 + 0.8 * mask).astype(np.float32)
    levels = np.rint(255 * volume / volume.max()).astype(np.uint8)
    return np.ascontiguousarray(levels), np.ascontiguousarray(np.stack([1 - lesion, lesion]))


def read_raster(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def repeat_raster(source, target, side):
    """Write a square GeoTIFF of a raster's middle, mirrored over and over."""
    with rasterio.open(source) as dataset:
        core = dataset.read()[:, 20:420, 30:450]
        profile = dataset.profile | {"height": side, "width": side, "bigtiff": "yes", "zlevel": 1}
    rows, columns = (np.pad(np.arange(n), (0, side), "reflect")[:side] for n in core.shape[1:])
    wide = core[:, :, columns]
    with rasterio.open(target, "w", **profile, num_threads=2) as dataset:
        for top in range(0, side, 512):
            strip = wide[:, rows[top : top + 512]]
            dataset.write(strip, window=((top, top + strip.shape[1]), (0, side)))
