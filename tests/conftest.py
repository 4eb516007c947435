import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from typer.testing import CliRunner

from crfkit.cli.commands import app
from crfkit.formats import corpus
from crfkit.formats import text as text_files
from crfkit.models.streaming import sources, stages

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
# Spinning, PyTorch's threads would starve each other beside a second test process.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when first imported.

ROOT = Path(__file__).parents[1]
SMALL_PARTS = [
    (text_files, "_READ_BYTES", 700),
    (corpus, "_FEWEST_CHARACTERS", 500),
    (sources, "_BATCH_TOKENS", 40),
    (stages, "PART_TOKENS", 100),
]


@pytest.fixture
def small_parts(monkeypatch):
    """So that the demo corpus is read as a large one would be."""
    for change in SMALL_PARTS:
        monkeypatch.setattr(*change)


@pytest.fixture(scope="session")
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public corpora are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def ingredients():
    """The demo corpus as (X, y, X_test, y_test)."""

    def read(name):
        text = (ROOT / "examples" / "ingredients" / name).read_text()
        rows = [[line.split("\t") for line in part.splitlines()] for part in text.split("\n\n")]
        return [[[row[column] for row in sequence] for sequence in rows] for column in (0, 1)]

    return (*read("train.txt"), *read("test.txt"))


def make_scene(shape=(48, 64), n_classes=3, seed=0):
    """(image, probabilities, truth): coloured blobs, and a blurred, noisy guess at them."""
    rng = np.random.default_rng(seed)
    blobs = gaussian_filter(rng.normal(size=(n_classes, *shape)), [0] + [6] * len(shape))
    truth = blobs.argmax(axis=0)
    colours = rng.permuted(np.tile(np.linspace(20, 235, n_classes), (3, 1)), axis=1).T
    image = (colours[truth] + rng.normal(0, 3, (*shape, 3))).round().astype(np.uint8)
    logits = 2 * np.equal.outer(range(n_classes), truth) + rng.normal(0, 3, blobs.shape)
    probabilities = softmax(gaussian_filter(logits, [0] + [1.5] * len(shape)), axis=0)
    return image, probabilities.astype(np.float32), truth


@pytest.fixture
def scene():
    return make_scene()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process, in a copy of the demo corpus's folder."""
    shutil.copytree(ROOT / "examples/ingredients", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(arguments, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text, "utf-8")
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
