"""The convolutional CRF without PyTorch: `crfkit.dense`, `crfkit.refine` and the command."""

import subprocess
import sys
import tracemalloc

import naive_dense
import numpy as np
import pytest
from conftest import make_scene
from PIL import Image
from scipy.special import softmax

import crfkit
from crfkit import InputError, dense


@pytest.mark.parametrize("normalization", ["symmetric", "none"])
@pytest.mark.parametrize("shape", [(40,), (7, 9), (3, 4, 5)])
def test_a_window_over_everything_is_the_exact_filter(shape, normalization):
    rng = np.random.default_rng(0)
    probabilities, depth = softmax(rng.normal(size=(4, *shape)), axis=0), 1e7 + rng.random(shape)
    mu = rng.random((4, 4))
    terms = [
        dense.Kernel(0.5, 3, depth, 0.3),
        dense.Kernel(-0.2, 1.5),
        dense.Kernel(0.3, None, depth, 1, mu),
    ]
    stated = [
        (0.5, naive_dense.features(shape, 3, depth, 0.3), naive_dense.potts(4)),
        (-0.2, naive_dense.features(shape, 1.5), naive_dense.potts(4)),
        (0.3, naive_dense.features(shape, None, depth, 1), (mu + mu.T) / 2),
    ]
    found = dense.mean_field(probabilities, terms, window=81, normalization=normalization)
    assert np.allclose(
        found.marginals, naive_dense.mean_field(probabilities, stated, normalization), atol=1e-4
    )


def test_messages_stop_at_the_window():
    logits = np.zeros((2, 9, 9))
    logits[1, 4, 4] = 3
    result = dense.mean_field(
        None, [dense.Kernel(5, 100)], logits=logits, iterations=1, window=[3, 5], dilation=[2, 1]
    )
    expected = np.zeros((9, 9), bool)
    expected[2:7:2, 2:7] = True
    assert np.array_equal(result.marginals[1] > 0.5001, expected)


def test_tiles_share_their_cells():
    image, probabilities, _ = make_scene((150, 170))
    options = {"window": 5, "pool": 3, "iterations": 2}
    whole, tiled = (
        crfkit.refine(image, probabilities, **options, tile=tile) for tile in (None, 50)
    )
    assert np.allclose(whole, tiled, atol=1e-3)


def test_the_command_takes_a_window_without_pytorch(scene, tmp_path):
    image, probabilities, truth = scene
    Image.fromarray(image).save(tmp_path / "image.png")
    np.save(tmp_path / "p.npy", probabilities)
    script = "import sys; sys.modules['torch'] = None; from crfkit.cli import main; main()"
    arguments = "refine image.png p.npy -o out.png --window 7,7 --pool 2"
    subprocess.run([sys.executable, "-c", script, *arguments.split()], cwd=tmp_path, check=True)
    labels = np.array(Image.open(tmp_path / "out.png"))
    assert np.array_equal(labels, crfkit.DenseCRF(window=7, pool=2).predict(image, probabilities))
    assert (labels == truth).mean() > (probabilities.argmax(0) == truth).mean() + 0.01


def test_what_a_window_cannot_do_is_explained(scene):
    image, probabilities, truth = scene
    with pytest.raises(InputError, match="window must be odd"):
        crfkit.refine(image, probabilities, window=10)
    with pytest.raises(InputError, match="give its size too"):
        crfkit.refine(image, probabilities, pool=4)
    with pytest.raises(InputError, match="point cloud has no grid"):
        crfkit.refine(None, np.ones((2, 9)), positions=np.ones((9, 3)), window=3)
    with pytest.raises(InputError, match="energy is that of all pairs"):
        crfkit.DenseCRF(window=3).energy(truth, image, probabilities)


def test_a_window_keeps_to_its_memory_or_is_refused():
    image, probabilities, _ = make_scene((200, 260))
    expected = crfkit.refine(image, probabilities, window=9, iterations=2)
    tracemalloc.start()
    found = crfkit.refine(image, probabilities, window=9, iterations=2, memory=1e7)
    with pytest.raises(dense.TooLargeError, match="smaller one, or a larger pool"):
        crfkit.refine(image, probabilities, window=61, memory=1e7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3e7
    assert np.allclose(found, expected, atol=1e-3)


def test_scribbles_that_do_not_reach_are_warned_of(caplog):
    scribbles = np.full((8, 200), 255)
    scribbles[:, :3], scribbles[:, 20:23] = 0, 1
    crfkit.refine(np.zeros((8, 200, 3), np.uint8), labels=scribbles, unknown=255, window=5)
    assert "did not reach" in caplog.text


def test_a_small_window_cleans_noisy_labels(scene):
    image, _, truth = scene
    rng = np.random.default_rng(0)
    noisy = (image + rng.normal(0, 30, image.shape)).clip(0, 255).astype(np.uint8)
    guess = np.where(rng.random(truth.shape) < 0.15, rng.integers(3, size=truth.shape), truth)
    probabilities = 0.15 + 0.55 * np.equal.outer(range(3), guess)
    labels = crfkit.DenseCRF(window=5).predict(noisy, probabilities)
    assert (labels == truth).mean() > (guess == truth).mean()
