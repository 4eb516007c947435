"""crfkit.dense against the exact all-pairs filter, and against pydensecrf."""

import naive_dense as naive
import numpy as np
import pytest
from conftest import make_scene
from hypothesis import given, settings
from hypothesis import strategies as st

from crfkit import InputError, dense
from crfkit.dense import Kernel, kernels, lattice, pooling
from crfkit.dense.memory import Budget
from crfkit.dense.pairwise import Pairwise

NORMALIZATIONS = st.sampled_from(["symmetric", "none"])
SEEDS = st.integers(0, 999)


def distributions(rng, n_classes, shape):
    return np.moveaxis(rng.dirichlet(np.full(n_classes, 3), shape), -1, 0)


def filter_matrix(kernel, shape, normalised):
    valid, size = np.ones(shape, bool), int(np.prod(shape))
    pairwise = Pairwise(kernels.terms(kernel, valid, 8), valid, 8, normalised, 1, Budget(None))
    units = np.eye(size, dtype=np.float32).reshape(-1, 8, size)
    return np.vstack([pairwise.scores(rows) for rows in units])


@given(
    SEEDS,
    st.lists(st.integers(1, 7), min_size=1, max_size=3).map(tuple),
    st.sampled_from([2, 3, 7]),
    st.sampled_from(["potts", "vector", "matrix"]),
    NORMALIZATIONS,
)
def test_a_narrow_kernel_on_position_is_exact(seed, shape, n_classes, kind, normalization):
    rng = np.random.default_rng(seed)
    probabilities, sigmas = distributions(rng, n_classes, shape), rng.uniform(0.3, 2, len(shape))
    vector, matrix = rng.uniform(0, 2, n_classes), rng.normal(size=(n_classes, n_classes))
    stated, mu = {
        "potts": (None, naive.potts(n_classes)),
        "vector": (vector, np.add.outer(vector, vector) / 2 * naive.potts(n_classes)),
        "matrix": (matrix, (matrix + matrix.T) / 2),
    }[kind]
    weight = 1.5 if normalization == "symmetric" else 0.03
    terms = [Kernel(weight, sigmas, compatibility=stated)]
    result = dense.mean_field(probabilities, terms, normalization=normalization)
    oracle = [(weight, naive.features(shape, sigmas), mu)]
    expected = naive.mean_field(probabilities, oracle, normalization)
    assert np.allclose(result.marginals, expected, atol=2e-3)
    assert np.array_equal(result.labels, result.marginals.argmax(axis=0))


@settings(max_examples=20)
@given(SEEDS, NORMALIZATIONS, st.booleans())
def test_the_lattice_is_close_to_the_exact_filter(seed, normalization, has_matrix):
    image, probabilities, _ = make_scene((24, 30), seed=seed)
    w1, w2 = (3, 2) if normalization == "symmetric" else (0.02, 0.02)
    mu = naive.potts(3) * ([[1, 1, 0.4], [1, 1, 1.5], [0.4, 1.5, 1]] if has_matrix else 1)
    stated = mu if has_matrix else None
    terms = [Kernel(w1, 9, image, 13, stated), Kernel(w2, 3, compatibility=stated)]
    oracle = [
        (w1, naive.features((24, 30), 9, image, 13), mu),
        (w2, naive.features((24, 30), 3), mu),
    ]
    result = dense.mean_field(probabilities, terms, normalization=normalization)
    expected = naive.mean_field(probabilities, oracle, normalization)
    error, effect = (np.abs(x - expected).mean() for x in (result.marginals, probabilities))
    assert error < (0.03 if normalization == "symmetric" else 0.2) * effect
    assert (result.labels == expected.argmax(axis=0)).mean() > 0.96


@pytest.mark.parametrize("n_dims", [1, 2, 3])
def test_an_unnormalised_filter_has_the_gaussians_mass(n_dims):
    points = np.random.default_rng(0).uniform(0, 4, (800, n_dims))
    found = filter_matrix(Kernel(1, features=points), (800,), normalised=False)
    expected = naive.similarities(points, "none")
    assert np.isclose(found.sum(), expected.sum(), rtol=0.06)
    assert np.abs(found - expected).max() < 0.35


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 8), st.floats(0.2, 3))
def test_no_point_hears_itself_unnormalised(seed, n_dims, spread):
    kernel = Kernel(1, features=np.random.default_rng(seed).normal(0, spread, (40, n_dims)))
    matrix = filter_matrix(kernel, (40,), normalised=False)
    assert np.allclose(matrix.diagonal(), 0, atol=1e-5)


def peer_marginals(image, probabilities):
    densecrf = pytest.importorskip("pydensecrf.densecrf")
    crf = densecrf.DenseCRF2D(image.shape[1], image.shape[0], len(probabilities))
    crf.setUnaryEnergy(-np.log(probabilities).reshape(len(probabilities), -1))
    crf.addPairwiseBilateral(20, 5, image, 2)
    crf.addPairwiseGaussian(3, 1)
    return np.array(crf.inference(5)).reshape(probabilities.shape)


def test_marginals_are_pydensecrfs(scene):
    image, probabilities, _ = scene
    marginals = dense.mean_field(probabilities, [Kernel(2, 20, image, 5), Kernel(1, 3)]).marginals
    # From pydensecrf2 1.1, which needs a compiler and so may not be installed.
    recorded = [
        [0.01806, 0.00338, 0.00789],
        [0.00356, 0.02062, 0.00592],
        [0.00157, 0.00328, 0.02185],
    ]
    assert np.allclose(marginals[0, ::20, ::30], recorded, atol=1e-4)
    assert np.allclose(marginals, peer_marginals(image, probabilities), atol=2e-3)


@settings(max_examples=30)
@given(SEEDS, NORMALIZATIONS)
def test_energy_is_the_sum_over_pairs(seed, normalization):
    rng = np.random.default_rng(seed)
    probabilities, colours = distributions(rng, 3, (4, 5)), rng.normal(size=(4, 5, 2))
    labels, mu = rng.integers(0, 3, (4, 5)), np.cov(rng.normal(size=(3, 5)))
    terms = [Kernel(2, (3, 1), colours, 0.7, mu), Kernel(-1, 2)]
    oracle = [
        (2, naive.features((4, 5), (3, 1), colours, 0.7), mu),
        (-1, naive.features((4, 5), 2), naive.potts(3)),
    ]
    found = dense.energy(labels, probabilities, terms, normalization=normalization)
    assert np.isclose(found, naive.energy(labels, probabilities, oracle, normalization), atol=1e-4)


@pytest.mark.parametrize("normalization", ["symmetric", "none"])
@pytest.mark.parametrize("sigma", [0.7, 4])
def test_the_estimated_energy_is_close(scene, normalization, sigma):
    _, probabilities, truth = scene
    terms = [Kernel(100, sigma, compatibility=np.ones((3, 3)) + np.eye(3))]
    exact, estimate = (
        dense.energy(truth, probabilities, terms, normalization=normalization, exact=exact)
        for exact in (True, False)
    )
    assert np.isclose(estimate, exact, rtol=0.03)


@pytest.mark.parametrize("normalization", ["symmetric", "none"])
def test_masked_points_are_as_good_as_absent(normalization):
    rng = np.random.default_rng(0)
    probabilities, points = distributions(rng, 3, 700), rng.uniform(0, 9, (700, 2))
    kept = rng.random(700) < 0.6
    alone = dense.mean_field(
        probabilities[:, kept], [Kernel(0.5, features=points[kept])], normalization=normalization
    )
    probabilities[:, ~kept], points[~kept] = np.nan, np.inf
    among = dense.mean_field(
        probabilities, [Kernel(0.5, features=points)], mask=kept, normalization=normalization
    )
    assert np.allclose(among.marginals[:, kept], alone.marginals, atol=1e-4)
    assert not among.marginals[:, ~kept].any()
    assert (among.labels[~kept] == -1).all()
    assert np.allclose(among.convergence, alone.convergence, atol=1e-5)


@pytest.mark.parametrize("n_classes", [3, 70])
@pytest.mark.parametrize("normalization", ["symmetric", "none"])
def test_threads_and_a_single_table_change_only_the_rounding(n_classes, normalization, monkeypatch):
    rng = np.random.default_rng(0)
    image, probabilities = (
        rng.integers(0, 40, (190, 181, 3)),
        distributions(rng, n_classes, (190, 181)),
    )
    terms = [
        Kernel(1, 9, image, 3),
        Kernel(0.1, 3, compatibility=rng.random(n_classes)),
        Kernel(0.1, 1),
    ]

    def solve(n_jobs):
        options = {"iterations": 2, "normalization": normalization, "n_jobs": n_jobs}
        return dense.mean_field(probabilities, terms, **options).marginals

    one = solve(1)
    assert np.allclose(solve(4), one, atol=1e-5)
    assert np.array_equal(solve(3), solve(3))
    monkeypatch.setattr(lattice, "_SPARE_BYTES", 0)
    assert np.allclose(solve(2), one, atol=1e-5)


@pytest.mark.parametrize("weight", [0.3, 3, 30])
def test_pooling_unlikely_classes_changes_almost_nothing(scene, weight, monkeypatch):
    image, likely, _ = scene
    rng = np.random.default_rng(0)
    probabilities = rng.permutation(np.vstack([likely, rng.uniform(0, 6e-4, (18, 48, 64))]))
    terms, mask = [Kernel(weight, 20, image, 5), Kernel(weight, 1)], rng.random((48, 64)) > 0.1
    pooled = dense.mean_field(probabilities, terms, mask=mask)
    monkeypatch.setattr(pooling, "pool", lambda *_: None)
    whole = dense.mean_field(probabilities, terms, mask=mask)
    assert 0 < np.abs(pooled.marginals - whole.marginals).max() < 2e-4
    assert np.array_equal(pooled.labels, whole.labels)


def test_a_class_at_one_pixel_of_a_large_grid_is_not_pooled_away():
    probabilities = np.full((21, 400, 400), 1e-4, np.float32)
    probabilities[0] = 1
    probabilities[:, 0, 130] = np.eye(21)[
        17
    ]  # In a block that the search for likely classes skips.
    assert dense.mean_field(probabilities, [Kernel(3, 1)]).labels[0, 130] == 17


@pytest.mark.parametrize(("offset", "sigma"), [(0, 1e-300), (1e15, 0.01), (-1e300, 1), (7e4, 0.01)])
def test_extreme_coordinates_keep_apart_what_is_apart(offset, sigma):
    """Each pair of points coincides, and hears nothing of the others."""
    pairs = offset + np.repeat(np.arange(300), 2) * max(1, abs(offset) * 1e-12) * 64
    probabilities = distributions(np.random.default_rng(0), 2, 600)
    result = dense.mean_field(probabilities, [Kernel(2, None, np.c_[pairs, -pairs], sigma)])
    oracle = [(2, np.repeat(np.arange(300.0), 2)[:, None] * 99, naive.potts(2))]
    assert np.allclose(result.marginals, naive.mean_field(probabilities, oracle), atol=1e-4)


def test_many_features():
    rng = np.random.default_rng(0)
    truth = np.arange(200) % 2
    points = rng.normal(0, 9, (2, 64))[truth] + rng.normal(0, 0.01, (200, 64))
    logits = np.eye(2)[truth].T + rng.normal(size=(2, 200))
    assert np.array_equal(
        dense.mean_field(None, [Kernel(9, features=points)], logits=logits).labels, truth
    )


def test_the_floor_is_relative_and_alike_for_logits():
    for scores in ({"probabilities": [[200], [0]]}, {"logits": [[5], [-np.inf]]}):
        marginals = dense.mean_field(**scores, floor=0.01).marginals
        assert np.allclose(marginals[:, 0], np.array([1, 0.01]) / 1.01)


def test_the_report_describes_each_iteration(scene):
    image, probabilities, _ = scene
    terms = [Kernel(4, 20, image, 5)]
    first, second = (dense.mean_field(probabilities, terms, iterations=n) for n in (1, 2))
    assert np.isclose(second.convergence.changed[1], (first.labels != second.labels).mean())
    drift = np.abs(first.marginals.max(axis=0) - second.marginals.max(axis=0)).mean()
    assert np.isclose(second.convergence.drift[1], drift, rtol=1e-4)
    assert not second.convergence.converged
    early = dense.mean_field(probabilities, terms, iterations=500, tolerance=1e-4)
    assert early.convergence.converged
    assert early.convergence.iterations < 100
    fixed = dense.mean_field(probabilities, terms, iterations=early.convergence.iterations)
    assert np.array_equal(early.marginals, fixed.marginals)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Kernel(1), "needs sigma_position"),
        (Kernel(1, 0), "sigma_position must be above 0"),
        (Kernel(1, [1, 2, 3]), "one number or 2"),
        (Kernel(np.nan, 1), "weight"),
        (Kernel(1, 1, np.zeros((4, 6, 2))), r"width \(axis 1\) is 6, not 5"),
        (Kernel(1, 1, np.full((4, 5), np.nan)), r"feature 0 is nan at \(0, 0\)"),
        (Kernel(1, 1, np.zeros((4, 5, 65))), "1 to 64 features"),
        (Kernel(1, 1, compatibility=[1, 2]), "3 classes"),
        ("gaussian", "must be a crfkit.dense.Kernel"),
    ],
)
def test_bad_kernels_are_explained(kernel, message):
    with pytest.raises(InputError, match=message):
        dense.mean_field(np.ones((3, 4, 5)), [kernel])
