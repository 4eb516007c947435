"""The adapter for pydensecrf, beside the original where that is installed."""

import numpy as np
import pytest
from conftest import make_scene
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from crfkit import InputError
from crfkit.compat.pydensecrf import densecrf, utils


@pytest.fixture(scope="module")
def original():
    return pytest.importorskip("pydensecrf.densecrf")


def compatibility(rng, n_axes, n_labels, scale):
    values = (scale * rng.normal(size=(n_labels,) * n_axes)).astype(np.float32)
    return values if n_axes else abs(float(values))


@settings(max_examples=120)
@given(
    st.integers(0, 999),
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4)),
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 3)), max_size=2),
    st.sampled_from([1, 200]),
    st.integers(0, 3),
)
def test_the_same_marginals_and_divergence(original, seed, sizes, terms, spread, n_steps):
    def build(module):
        rng, (width, height, n_labels) = np.random.default_rng(seed), sizes
        crf = module.DenseCRF2D(*sizes)
        crf.setUnaryEnergy(spread * rng.random((n_labels, width * height), np.float32))
        for kind, n_axes, normalization in terms:
            mu = compatibility(rng, n_axes, n_labels, 2 if normalization else 0.1)
            if kind == 0:
                crf.addPairwiseGaussian((1, 3), mu, densecrf.FULL_KERNEL, normalization)
            elif kind == 1:
                image = rng.integers(0, 40, (height, width, 3), np.uint8)
                crf.addPairwiseBilateral(8, (5, 13, 20), image, mu, normalization=normalization)
            else:
                features = 3 * rng.random((rng.choice([2, 5]), width * height), np.float32)
                crf.addPairwiseEnergy(features, mu, normalization=normalization)
        marginals, *spare = crf.startInference()
        for _ in range(n_steps):
            crf.stepInference(marginals, *spare)
        return np.array(crf.inference(n_steps)), np.array(marginals), crf.klDivergence(marginals)

    theirs, ours = build(original), build(densecrf)
    assert np.allclose(ours[:2], theirs[:2], atol=1e-4, rtol=0)
    assert ours[2] == pytest.approx(theirs[2], 1e-4, 1e-2)


@pytest.mark.parametrize("how", [1, 2, 3])
def test_pooled_classes_and_heavy_weights_stay_the_same(original, how):
    image, few, _ = make_scene((61, 67))
    probabilities = np.concatenate([few, np.full((18, 61, 67), 1e-4, np.float32)])
    for weight, scale in (10, 1), (300, 40):
        results = []
        for module in original, densecrf:
            crf = module.DenseCRF2D(67, 61, 21)
            crf.setUnaryEnergy(scale * utils.unary_from_softmax(probabilities))
            crf.addPairwiseGaussian(sxy=3, compat=3, normalization=how)
            crf.addPairwiseBilateral(80, 13, image, weight, normalization=how)
            results.append(np.array(crf.inference(5)))
        assert np.allclose(*results, atol=1e-4, rtol=0)


def test_the_helpers_are_the_same(original, scene):
    theirs, (image, probabilities, truth) = pytest.importorskip("pydensecrf.utils"), scene
    for name, *arguments in (
        ("unary_from_labels", truth, 3, 0.7, False),
        ("unary_from_labels", truth, 2, 0.9),
        ("compute_unary", truth, 2),
        ("unary_from_softmax", probabilities),
        ("unary_from_softmax", probabilities.astype(float).transpose(0, 2, 1), 0.8, 0.1),
        ("softmax_to_unary", probabilities, 0.9),
        ("create_pairwise_gaussian", (3, 7, 0.3), (4, 5, 6)),
        ("create_pairwise_bilateral", (3, 7), (1, 2, 13), image, 2),
        ("create_pairwise_bilateral", (3, 7, 1), 5, image),
        ("_create_pairwise_gaussian_2d", 2, 3, (4, 5)),
        ("_create_pairwise_bilateral_2d", 2, 3, 4, 5, 6, image[:5]),
    ):
        ours = getattr(utils, name)(*arguments)
        assert ours.dtype == np.float32
        assert ours.flags.c_contiguous
        assert np.allclose(ours, getattr(theirs, name)(*arguments), atol=1e-6)


def test_inputs_are_copied_and_may_be_of_any_layout(scene):
    image, probabilities, truth = scene
    energies = np.asfortranarray(utils.unary_from_softmax(probabilities), float)
    crf = densecrf.DenseCRF2D(64, 48, 3)
    crf.setUnaryEnergy(energies)
    crf.addPairwiseBilateral(20, 13, image, 5)
    image[:], energies[:] = 0, 0
    assert (np.argmax(crf.inference(5), axis=0) == truth.ravel()).mean() > 0.98
    marginals = np.asfortranarray(crf.startInference()[0])
    crf.stepInference(marginals, None, None)
    assert np.allclose(marginals, crf.inference(1), atol=1e-5)


def test_logistic_and_infinite_unaries():
    crf, weights, features = densecrf.DenseCRF(3, 2), np.eye(2), np.arange(6.0).reshape(2, 3)
    assert (crf.inference(1) == 0.5).all()
    crf.setUnary(densecrf.LogisticUnary(weights, features))
    assert np.allclose(crf.inference(1), softmax(-features, 0))
    crf.setUnaryEnergy([[np.inf, 0, 0], [0, 0, np.inf]])
    crf.addPairwiseEnergy(np.zeros((1, 3)), 1000)
    assert np.allclose(crf.inference(2)[:, ::2], [[0, 1], [1, 0]])
    assert np.isfinite(crf.klDivergence(crf.inference(2)))


def test_bad_input_is_an_error():
    crf, image = densecrf.DenseCRF2D(3, 2, 2), np.zeros((2, 3, 3), np.uint8)
    for message, call, *arguments in (
        (r"\(2, 6\), not \(6, 2\)", crf.setUnaryEnergy, np.zeros((6, 2))),
        ("point 0", crf.setUnaryEnergy, np.full((2, 6), np.nan)),
        ("point 0", crf.setUnaryEnergy, np.full((2, 6), np.inf)),
        ("uint8", crf.addPairwiseBilateral, 1, 1, image / 255, 1),
        ("uint8", crf.addPairwiseBilateral, 1, 1, image.transpose(1, 0, 2), 1),
        ("2 classes", crf.addPairwiseGaussian, 1, np.ones(3)),
        ("sxy", crf.addPairwiseGaussian, 0, 1),
        ("finite", crf.addPairwiseEnergy, np.full((1, 6), np.nan), 1),
        ("Q must be", crf.stepInference, np.ones((2, 5))),
        ("from 0 to 2", utils.unary_from_labels, np.array([255]), 2, 0.5),
    ):
        with pytest.raises(InputError, match=message):
            call(*arguments)
