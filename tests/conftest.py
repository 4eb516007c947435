from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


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
