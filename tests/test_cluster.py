"""Dask, with real worker processes on loopback."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import dask.array
import dask.bag
import numpy as np
import peers
import pytest
from conftest import ROOT, make_scene
from distributed import Client, LocalCluster

import crfkit
from crfkit import CRF, InputError, cluster
from crfkit.models.streaming import workers
from crfkit.models.streaming.workers import Original

TRAIN = ROOT / "examples/ingredients/train.txt"
pytestmark = pytest.mark.usefixtures("small_parts")


PRELOAD = "import conftest\nfor change in conftest.SMALL_PARTS: setattr(*change)\n"


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=3, threads_per_worker=1, preload=[PRELOAD], **options) as local,
        Client(local) as client,
    ):
        yield client


@pytest.mark.parametrize("form", ["one file", "two files", "many files", "dicts", "bag"])
def test_a_cluster_learns_the_same_model(client, ingredients, form):
    X, y, X_test, y_test = ingredients
    if form == "dicts":
        X, X_test = (list(map(peers.word_dicts, part)) for part in (X, X_test))
    data = {
        "one file": [TRAIN],
        "two files": [[TRAIN] * 2],
        "many files": [[TRAIN] * 4],
        "dicts": [X, y],
        "bag": [dask.bag.from_sequence(zip(X, y, strict=True), npartitions=2)],
    }[form]
    here, there = (
        CRF(max_iterations=6).fit(*data, X_dev=X_test, y_dev=y_test, client=c)
        for c in (None, client)
    )
    assert there.n_weights_ == here.n_weights_
    assert np.allclose(there.objectives_, here.objectives_, rtol=1e-5)
    assert there.predict(X_test) == here.predict(X_test)


def test_a_worker_that_is_killed_costs_only_time(client, monkeypatch, caplog):
    expected = CRF(max_iterations=8).fit(TRAIN, client=client).tagger_.to_bytes()
    ask, calls = workers.Workers.ask, iter(range(999))

    def ask_and_kill(self, *arguments):
        if (call := next(calls)) in (2, 8):  # While encoding, and in the middle of training.
            os.kill(client.run(os.getpid)[self._holders[call % 3].worker], signal.SIGKILL)
        return ask(self, *arguments)

    monkeypatch.setattr(workers.Workers, "ask", ask_and_kill)
    assert CRF(max_iterations=8).fit(TRAIN, client=client).tagger_.to_bytes() == expected
    assert "A worker was lost" in caplog.text


def test_the_commands_and_their_faults(client, run):
    address, good = client.scheduler.address, TRAIN.read_text() + "\n"
    run(f"train train.txt -o m --scheduler {address} --max-iterations 5")
    run(f"tag m test.txt new.txt -o tagged --marginals --scheduler {address}")
    assert Path("tagged/new.txt").read_text() == run("tag m new.txt --marginals")
    with pytest.raises(InputError, match=f"bad:{3 * good.count(chr(10)) + 1}: expected 2 columns"):
        run(f"train bad -o m --scheduler {address}", bad=good * 3 + "b\n\n" + good)
    with pytest.raises(InputError, match="lbfgs"):
        CRF(algorithm="ap").fit(TRAIN, client=client)


def test_a_name_that_only_this_process_knows(client, tmp_path):
    with TRAIN.open() as file:
        name = f"/dev/fd/{file.fileno()}"
        crf = CRF(max_iterations=2).fit(name, client=client)
        assert crf.objective_ == pytest.approx(CRF(max_iterations=2).fit(TRAIN).objective_, 1e-5)
        crf.save(tmp_path / "m")
        with pytest.raises(InputError, match="only ordinary files"):
            cluster.tag_files(tmp_path / "m", name, tmp_path, client)


def test_tagging_maps_over_a_bag(client, ingredients):
    X, y, X_test, _ = ingredients
    crf, bag = CRF().fit(X, y), dask.bag.from_sequence(X_test, npartitions=3)
    assert cluster.tag(crf, bag).compute() == crf.predict(X_test)
    assert (
        cluster.tag(crf.tagger_, bag, "predict_nbest", n=2).take(1)[0][1][0]
        == crf.predict_nbest(X_test, 2)[0][1][0]
    )


@pytest.mark.parametrize("form", ["plain", "coarse and masked", "scribbles"])
def test_a_dask_array_is_refined_as_tiles_are(client, form):
    image, probabilities, truth = make_scene((70, 90))
    inputs = {"image": image, "probabilities": probabilities}
    if form == "coarse and masked":
        coarse = probabilities[:, ::2, ::3].transpose(1, 2, 0)
        inputs = {"image": image * np.uint16(40), "probabilities": coarse, "mask": truth > 0}
    if form == "scribbles":
        inputs["labels"] = np.where(np.arange(90) % 9, -1, truth)
    options = {"tile": 40, "overlap": 12, "w1": 5} | ({"unknown": -1} if "labels" in inputs else {})
    lazy = cluster.refine(**{k: dask.array.from_array(v, 32) for k, v in inputs.items()}, **options)
    assert lazy.chunks == ((3,), (40, 30), (40, 40, 10))
    assert np.allclose(lazy.compute(), crfkit.refine(**inputs, **options), atol=1e-4)


def test_a_worker_must_have_the_clients_file(client, tmp_path, monkeypatch):
    (path := tmp_path / "train.txt").write_bytes(TRAIN.read_bytes())
    CRF(max_iterations=1).fit(path).save(tmp_path / "m")
    stale = Original.of(path)
    path.write_bytes(path.read_bytes().replace(b"cups", b"mugs"))
    for module in ("crfkit.models.streaming.remote", "crfkit.cluster.tagging"):
        monkeypatch.setattr(f"{module}.Original", SimpleNamespace(of=lambda _: stale))
    with pytest.raises(InputError, match="a worker's copy"):
        CRF().fit(path, client=client)
    with pytest.raises(InputError, match="a worker's copy"):
        cluster.tag_files(tmp_path / "m", path, tmp_path / "out", client)
