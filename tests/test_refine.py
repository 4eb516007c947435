"""crfkit.refine: its inputs, the intensity scale, and tiles."""

import subprocess
import sys

import naive_dense as naive
import numpy as np
import pytest
from conftest import make_scene
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import crfkit
from crfkit import DenseCRF, InputError, refine
from crfkit.dense import TooLargeError, memory, tiles
from crfkit.dense.scene import Scene

predict = DenseCRF().predict


def test_it_improves_a_segmentation_and_leaves_its_inputs_alone(scene):
    image, probabilities, truth = scene
    copies = image.copy(), probabilities.copy()
    marginals = refine(image, probabilities)
    assert (
        (marginals.argmax(axis=0) == truth).mean()
        > 0.99
        > (probabilities.argmax(0) == truth).mean()
    )
    assert marginals.flags.c_contiguous
    assert np.allclose(marginals.sum(axis=0), 1, atol=1e-5)
    assert all(map(np.array_equal, copies, (image, probabilities)))


def test_the_parameters_are_those_of_the_formula():
    image, probabilities, truth = make_scene((8, 9))
    mu, bias = np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0]]), np.array([0.5, 0, -1])
    crf = DenseCRF(
        w1=2, w2=3, w3=-1, sigma_alpha=5, sigma_beta=[4, 6, 9], sigma_gamma=1.5, sigma_delta=7
    )
    crf.set_params(compatibility=mu, normalization="none", temperature=2, bias=bias)
    spacing = np.array([2, 0.5])
    terms = [
        (2, naive.features((8, 9), 5 / spacing, image, [4, 6, 9]), mu),
        (3, naive.features((8, 9), 1.5 / spacing), mu),
        (-1, naive.features((8, 9), 7 / spacing), mu),
    ]
    tempered = np.sqrt(probabilities) * np.exp(bias)[:, None, None]
    expected = naive.energy(truth, tempered, terms, "none")
    start = refine(image, probabilities, temperature=2, bias=bias, iterations=0)
    assert np.allclose(start, tempered / tempered.sum(axis=0), atol=1e-6)
    assert np.isclose(crf.energy(truth, image, probabilities, spacing=spacing), expected)


def test_published_parameters_get_no_context_kernel(scene):
    image, probabilities, _ = scene
    assert np.array_equal(refine(image, probabilities, w1=6), refine(image, probabilities, w3=0))
    assert np.array_equal(refine(image, probabilities), refine(image, probabilities, w1=6, w3=-2))


@pytest.mark.parametrize("contrast", [1, 0.2])
@pytest.mark.parametrize(
    "encode",
    [
        lambda x: x / 255,
        lambda x: (x / 255).astype(np.float16),
        lambda x: x.astype(np.float32),
        lambda x: x.astype(">i4"),
        lambda x: np.asfortranarray(x),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.moveaxis(x, -1, 0),
        lambda x: np.dstack([x, np.full(x.shape[:2], 255, np.uint8)]),
        Image.fromarray,
        np.ndarray.tolist,
    ],
)
def test_every_encoding_of_a_picture_gives_the_same(scene, encode, contrast):
    image, probabilities = (scene[0] * contrast).astype(np.uint8), scene[1]
    assert np.array_equal(refine(encode(image), probabilities), refine(image, probabilities))


@pytest.mark.parametrize("contrast", [1, 0.2])
@pytest.mark.parametrize(
    "encode",
    [
        lambda x: (x - x.mean((0, 1))) / x.std((0, 1)),
        lambda x: ((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32),
        lambda x: x.astype(np.uint16) * 257,
    ],
)
def test_a_normalised_picture_gives_nearly_the_same(scene, encode, contrast):
    image, probabilities = (scene[0] * contrast).astype(np.uint8), scene[1]
    assert (predict(encode(image), probabilities) == predict(image, probabilities)).mean() > 0.995


@pytest.mark.parametrize("scale", [16, 1e-6, 1e12])
def test_deep_data_with_hot_pixels_works_untuned(scene, scale):
    image, probabilities, truth = scene
    deep = (image + np.random.default_rng(0).random(image.shape)) * scale
    deep[3, 4] = deep.max() * 1000
    assert (predict(deep, probabilities) == truth).mean() > 0.99


def test_value_range_overrides_the_rule(scene):
    image, probabilities, _ = scene
    expected = refine(image, probabilities, sigma_beta=6)
    assert np.allclose(
        refine(image * 8.0, probabilities, value_range=(0, 4080)), expected, atol=1e-4
    )


@pytest.mark.parametrize("value_range", [None, (-900, 900)])
def test_many_bands(scene, value_range):
    image, probabilities, truth = scene
    rng = np.random.default_rng(0)
    cube = image @ rng.normal(size=(3, 200)) + rng.normal(0, 3, (48, 64, 200))
    assert (DenseCRF(value_range=value_range).predict(cube, probabilities) == truth).mean() > 0.95


def test_grey_is_grey_however_it_is_stored(scene):
    grey, probabilities = scene[0][..., 0], scene[1]
    assert np.array_equal(
        refine(grey, probabilities), refine(grey[..., None], probabilities, sigma_alpha=30)
    )
    triple = np.dstack([grey] * 3)
    assert np.array_equal(
        refine(triple, probabilities), refine(triple, probabilities, sigma_alpha=30)
    )


def test_each_form_of_the_same_evidence_gives_the_same(scene):
    image, probabilities, _ = scene
    expected = refine(image, probabilities)
    for scores in (
        {"probabilities": np.moveaxis(probabilities, 0, -1)},
        {"probabilities": probabilities.astype(np.float64) * 255},
        {"logits": np.log(probabilities) + 7},
        {"logits": np.moveaxis(np.log(probabilities), 0, -1)},
    ):
        assert np.allclose(refine(image, **scores), expected, atol=1e-3)
    levels = (probabilities[0] * 255).astype(np.uint8).clip(1, 254)
    foreground = levels / 255
    expected = refine(image, np.stack([1 - foreground, foreground]))
    for scores in (foreground, foreground[None], foreground[..., None], levels):
        assert np.allclose(refine(image, scores), expected, atol=1e-3)
    logits = np.log(foreground / (1 - foreground))
    assert np.allclose(refine(image, logits=logits), expected, atol=1e-3)


@pytest.mark.parametrize("size", [(3, 4), (12, 16), (33, 33), (9, 30)])
def test_coarse_maps_are_enlarged_bilinearly(scene, size):
    logits = np.random.default_rng(0).normal(size=(5, *size)).astype(np.float32)
    enlarged = np.stack(
        [Image.fromarray(plane).resize((64, 48), Image.BILINEAR) for plane in logits]
    )
    expected = refine(scene[0], logits=enlarged, iterations=0)
    assert np.allclose(refine(scene[0], logits=logits, iterations=0), expected, atol=1e-5)
    assert np.allclose(
        refine(scene[0], logits=logits, iterations=0, tile=17, overlap=3), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("image", "scores", "class_axis", "expected"),
    [
        ((20, 30, 3), (20, 30, 3), -1, (3, 20, 30)),
        ((20, 30, 6), (20, 30, 6), -1, (6, 20, 30)),
        ((3, 20, 30), (3, 20, 30), 0, (3, 20, 30)),
        ((20, 30, 6), (20, 30, 6), None, (2, 20, 30, 6)),
        ((20, 30, 24), (10, 15, 12), None, (2, 20, 30, 24)),
        ((20, 30, 24), (4, 20, 15, 12), 0, (4, 20, 30, 24)),
        ((20, 30, 24, 2), (20, 30, 24, 5), -1, (5, 20, 30, 24)),
        ((40, 60, 3), (10, 15, 21), -1, (21, 40, 60)),
        ((20, 20), (20, 20, 20), 0, (20, 20, 20)),
        ((333, 500, 3), (21, 33, 33), 0, (21, 333, 500)),
        ((333, 500, 3), (14, 14, 21), -1, (21, 333, 500)),
        ((1, 1), (2, 1, 1), 0, (2, 1, 1)),
        ((1, 9, 3), (2, 1, 9), 0, (2, 1, 9)),
    ],
)
def test_axes_are_told_from_the_shapes(image, scores, class_axis, expected):
    rng = np.random.default_rng(0)
    values = rng.uniform(0.1, 0.9, scores)
    values /= 1 if class_axis is None else values.sum(class_axis, keepdims=True)
    assert refine(rng.random(image), values, iterations=1).shape == expected


@pytest.mark.parametrize(
    ("image", "logits", "expected"),
    [
        ((333, 500, 3), (21, 33, 33), (21, 333, 500)),
        ((213, 320, 3), (13, 20, 21), (21, 213, 320)),
        ((48, 48, 30), (12, 12, 5), (5, 48, 48)),
        ((13, 48, 48), (5, 12, 12), (5, 48, 48)),
        ((45, 45, 99), (16, 23, 23), (16, 45, 45)),
        ((30, 48, 48), (5, 48, 48), (5, 48, 48)),
        ((30, 48, 48), (30, 48, 48), (2, 30, 48, 48)),
    ],
)
def test_the_axes_of_logits(image, logits, expected):
    assert (
        refine(np.zeros(image, np.uint8), logits=np.zeros(logits), iterations=0).shape == expected
    )


def test_probabilities_have_no_scale_even_cell_by_cell(scene):
    image, coarse = scene[0], scene[1][:, ::4, ::4]
    scales = 10.0 ** np.random.default_rng(0).integers(-60, 60, coarse.shape[1:])
    assert np.allclose(refine(image, coarse * scales), refine(image, coarse), atol=1e-3)


def test_bands_in_different_units_all_count(scene):
    image, probabilities, truth = scene
    height = np.indices(truth.shape)[0] * 4.1
    bands = np.dstack([image / 255, height])
    assert (predict(bands, probabilities) == truth).mean() > 0.99


def test_what_is_masked_may_hold_anything(scene):
    image, probabilities, _ = scene
    mask, coarse = np.indices((48, 64))[0] < 24, probabilities[:, ::4, ::4].copy()
    grey = np.dstack([image[..., 0]] * 3)
    expected = refine(grey, coarse, mask=mask)
    coarse[:, 8:], grey[~mask] = np.nan, (255, 0, 0)
    assert np.array_equal(refine(grey, coarse, mask=mask), expected)
    hidden = np.ma.masked_greater(np.vstack([probabilities, 1e20 * probabilities[:1]]), 1)
    assert np.array_equal(predict(image, hidden), predict(image, probabilities))
    holed, filled = spoiled(image / 255, (5, 5, 1), np.nan), spoiled(image, (5, 5, 1), 0)
    filled[5, 5, 1] = np.nanmean(holed[..., 1] * 255).round()
    scene = Scene(holed, probabilities, nodata=np.nan)
    patch = scene.read(np.s_[0:48, 0:64], 1)
    features = scene.intensity(None, 1).features(patch.image, patch.missing)
    assert np.allclose(features, filled, atol=1)


def test_a_binary_mask_of_0_and_255_has_two_classes(scene):
    image, _, truth = scene
    assert np.array_equal(
        refine(image, labels=255 * (truth == 1)), refine(image, labels=truth == 1)
    )


def test_rough_labels_and_scribbles(scene):
    image, probabilities, truth = scene
    rough = np.roll(truth, 2, axis=1)
    assert (predict(image, labels=rough) == truth).mean() > (rough == truth).mean() + 0.03
    scribbles = np.zeros_like(truth)
    scribbles[::6] = truth[::6] + 1
    labels = predict(image, labels=scribbles, unknown=0)
    assert (labels == truth + 1).mean() > 0.97
    assert np.array_equal(
        predict(image, labels=scribbles, unknown=0, classes=[1, 2, 3]), labels - 1
    )
    start = refine(
        image, labels=scribbles, unknown=0, classes=[1, 2, 3], confidence=0.8, iterations=0
    )
    assert np.allclose(np.sort(start[:, :2, 0], axis=0).T, [[0.1, 0.1, 0.8], [1 / 3] * 3])
    corrections = np.full_like(truth, -1)
    corrections[10:14, 10:14] = (truth[12, 12] + 1) % 3
    corrected = DenseCRF(w1=20, temperature=3).predict(
        image, probabilities, labels=corrections, unknown=-1
    )
    assert (corrected[10:14, 10:14] == corrections[12, 12]).all()


@pytest.mark.parametrize("way", ["mask", "nodata", "nan", "masked array", "no probability"])
def test_masked_pixels_neither_vote_nor_set_the_scale(scene, way):
    image = (scene[0] + np.random.default_rng(0).random(scene[0].shape)) * 13
    probabilities, inputs = scene[1], {}
    expected = refine(image[:30], probabilities[:, :30])
    image[30:], probabilities[0, 30:] = np.nan if way == "nan" else -9999, 99
    if way == "mask":
        inputs, probabilities[1, 30:] = {"mask": image[..., 0] > 0}, np.nan
    elif way == "masked array":
        image = np.ma.masked_less(image, 0)
    elif way == "no probability":
        probabilities[:, 30:] = 0
    else:
        inputs = {"nodata": image[-1, 0, 0]}
    marginals, labels, _ = DenseCRF().infer(image, probabilities, **inputs)
    assert np.allclose(marginals[:, :30], expected, atol=1e-3)
    assert not marginals[:, 30:].any()
    assert (labels[30:] == -1).all()


def test_a_pixel_that_lacks_some_bands_still_gets_a_label(scene):
    image, probabilities, truth = scene
    cube = np.dstack([image, image[..., ::-1]]) * 10.0
    cube[:, :20, 5] = np.nan
    assert (predict(cube, probabilities, nodata=np.nan) == truth).mean() > 0.95


def test_nothing_to_do(scene):
    image, probabilities, truth = scene
    assert not refine(image / 7, probabilities, mask=np.zeros_like(truth)).any()
    assert np.isfinite(refine(np.full((48, 64, 7), 0.3), probabilities)).all()


def test_spacing_scales_each_axis():
    image, probabilities, _ = make_scene((9, 14, 12))
    options = {"w1": 3, "sigma_alpha": 8, "sigma_gamma": 1.5}
    terms = [crfkit.dense.Kernel(3, (2, 8, 16), image, 3), crfkit.dense.Kernel(3, (0.375, 1.5, 3))]
    expected = crfkit.dense.mean_field(probabilities, terms, iterations=10).marginals
    assert np.array_equal(refine(image, probabilities, spacing=(4, 1, 0.5), **options), expected)


def test_a_shuffled_cloud_far_from_the_origin_is_like_its_image(scene):
    image, probabilities, truth = scene
    order = np.random.default_rng(0).permutation(truth.size)
    positions = np.indices(truth.shape).reshape(2, -1).T[order] + 4e9
    labels = predict(
        image.reshape(-1, 3)[order], probabilities.reshape(3, -1)[:, order], positions=positions
    )
    assert (labels == predict(image, probabilities).ravel()[order]).mean() > 0.995


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(1, 40), st.integers(2, 20), st.integers(0, 9)), min_size=1, max_size=3
    )
)
def test_tiles_cover_the_grid_once_and_their_weights_add_up(axes):
    shape, steps, margins = zip(*axes, strict=True)
    values, found = np.random.default_rng(0).random((2, *shape)), np.zeros((2, *shape))
    region, tiling = tuple(slice(0, size) for size in shape), tiles.Tiling(steps, margins)
    for window, part in tiles.blended(region, tiling, lambda w: values[:, *w].copy()):
        found[:, *window] += part
    assert np.allclose(found, values)


def test_tiles_that_disagree_fade_into_each_other():
    def solve(window):
        return np.full((1, window[0].stop - window[0].start), float(window[0].start > 0))

    parts = tiles.blended((slice(0, 200),), tiles.Tiling([100], [40]), solve)
    assert np.abs(np.diff(np.hstack([part for _, part in parts]))).max() <= 1 / 32


def test_tiles_share_the_scenes_scale_and_lattice():
    image, probabilities, _ = make_scene((150, 170))
    deep = image * np.linspace(1, 9, 170)[:, None]
    options = {"w1": 4, "sigma_alpha": 5}
    whole = refine(deep, probabilities, **options)
    tiled = refine(deep, probabilities, tile=(40, 64), overlap=40, **options)
    assert np.quantile(np.abs(tiled - whole), 0.999) < 1e-4


@pytest.mark.parametrize("shape", [(300, 400), (40, 60, 50)])
def test_work_is_tiled_to_fit_its_memory(shape):
    image, probabilities, _ = make_scene(shape)
    rng = np.random.default_rng(0)
    image[: shape[0] // 4] = rng.integers(
        0, 256, image[: shape[0] // 4].shape
    )  # Unlike the middle.
    crf = DenseCRF(w1=4, sigma_alpha=4)
    whole, tiled = (crf.infer(image, probabilities, memory=limit) for limit in (None, 1e7))
    assert not np.array_equal(whole.marginals, tiled.marginals)
    assert (whole.labels == tiled.labels).mean() > 0.995
    assert tiled.convergence.iterations == 10


def test_work_that_cannot_be_tiled_is_refused(monkeypatch):
    image, probabilities = (
        np.broadcast_to(np.uint8(0), (10**6, 10**6)),
        np.broadcast_to(0.5, (2, 10**6, 10**6)),
    )
    with pytest.raises(TooLargeError, match="GB"):
        refine(image, probabilities)
    monkeypatch.setattr(memory, "available_memory", lambda: 10**6)
    with pytest.raises(TooLargeError):
        refine(None, np.ones((2, 4_000_000)), positions=np.zeros((4_000_000, 1)))


def spoiled(array, index, value):
    array = array.astype(np.float64)
    array[index] = value
    return array


IMAGE, PROBABILITIES, TRUTH = make_scene()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probabilities": PROBABILITIES[:, :, 1:]}, r"width \(axis 1\) is 63, not 64"),
        ({"probabilities": PROBABILITIES.transpose(0, 2, 1)}, r"height \(axis 0\) is 64, not 48"),
        ({"probabilities": PROBABILITIES[None]}, "do not fit"),
        ({"image": np.ones((30, 40, 50)), "probabilities": np.full((30, 40, 49), 0.3)}, "axis 2"),
        (
            {"probabilities": spoiled(PROBABILITIES, (1, 5, 7), np.nan)},
            r"class 1 at \(5, 7\) is nan",
        ),
        (
            {"probabilities": spoiled(PROBABILITIES, (1, 45, 7), -1), "tile": 16},
            r"\(45, 7\).*negative",
        ),
        ({"probabilities": None, "logits": spoiled(PROBABILITIES, (0, 1, 2), np.inf)}, "is inf"),
        ({"probabilities": PROBABILITIES[0] * 2}, "foreground probability"),
        ({"probabilities": TRUTH}, "give them as labels"),
        ({"probabilities": (TRUTH == 1).astype(np.uint8) * 255}, "give them as labels"),
        ({"probabilities": None, "labels": TRUTH - 1}, "label -1 .* unknown"),
        ({"probabilities": None, "labels": TRUTH / 2}, "whole numbers"),
        ({"probabilities": None, "labels": TRUTH, "confidence": 0.2}, "over 1/3"),
        (
            {"probabilities": None, "labels": np.where(TRUTH == 2, 255, TRUTH)},
            "255 unknown, or a class",
        ),
        ({"probabilities": None, "labels": np.eye(3)[TRUTH]}, "a picture or a volume"),
        (
            {"image": IMAGE.transpose(2, 0, 1), "probabilities": PROBABILITIES[None]},
            "a picture or a volume",
        ),
        ({"probabilities": None}, "give probabilities"),
        ({"logits": PROBABILITIES}, "not both"),
        ({"image": spoiled(IMAGE, (2, 3, 1), np.nan)}, r"band 1 is nan at \(2, 3\)"),
        ({"image": "photo.png"}, "real numbers"),
        ({"image": np.zeros((0, 5))}, "shape"),
        ({"mask": TRUTH[1:]}, "height"),
        ({"sigma_beta": 0}, "sigma_beta must be above 0"),
        ({"sigma_alpha": np.nan}, "sigma_alpha"),
        ({"spacing": (1, 0)}, "spacing"),
        ({"value_range": (5, 5)}, "value_range"),
        ({"bias": [0, 1]}, "2 classes, not 3"),
        ({"normalization": "before"}, "normalization"),
        ({"iterations": 2.5}, "iterations"),
        ({"tile": 1}, "tile"),
    ],
)
def test_bad_input_is_explained(changes, message):
    with pytest.raises(InputError, match=message):
        refine(**{"image": IMAGE, "probabilities": PROBABILITIES} | changes)


def test_refining_imports_neither_scikit_learn_nor_the_extras():
    code = (
        "import sys, numpy, crfkit; crfkit.refine(numpy.eye(4), numpy.eye(4));"
        "sys.exit(bool({'sklearn', 'rasterio', 'nibabel', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("n_bands", [3, 10])
@pytest.mark.parametrize("options", [{}, {"window": 5}])
def test_an_outlier_s_distance_does_not_reach_other_pixels(scene, n_bands, options):
    image, probabilities, _ = scene
    bands = np.tile(image, 4)[..., :n_bands] + np.linspace(0, 3, n_bands, dtype=np.float32)
    results = []
    for level in -1e4, -1e9, -1e13, -3e38:
        bands[0, 0] = level
        results.append(crfkit.refine(bands, probabilities, value_range=(0, 255), **options))
    assert np.allclose(np.log(results), np.log(results[0]), rtol=0, atol=0.02)
