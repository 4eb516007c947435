"""Inference on factor graphs, and learning with `GraphCRF`."""

import functools
import os
import subprocess
from pathlib import Path

import graph_data
import numpy as np
import peers
import pyagrum
import pycrfsuite
from measure import compare, process, row, timed

import crfkit
from crfkit import GraphCRF, graph
from crfkit.graph import FactorGraph

COMPARED = ("Segmentation_12", "DBN_11", "ObjectDetection_74", "CSP_12")
# Chosen by cross-validation on the training data.
SNAKES = [{"c1": 0.1, "c2": 0.01}, {}, {"objective": "margin", "c2": 5}]


def published_marginals(path):
    numbers, rows = np.array(Path(f"{path}.MAR").read_text().split()[2:], float), []
    while len(numbers):
        rows.append(numbers[1 : 1 + int(numbers[0])])
        numbers = numbers[1 + len(rows[-1]) :]
    return rows


def agrum_marginals(network, n):
    inference = pyagrum.ShaferShenoyMRFInference(network)
    inference.setNumberOfThreads(1)
    inference.makeInference()
    return [inference.posterior(variable).toarray() for variable in range(n)]


def fresh_marginals(model, evidence):
    model.add_factor([], 1)  # Makes it compile again, so that all of the work is timed.
    return graph.marginals(model, evidence)


def exact_marginals(data):
    ratios = []
    for path in sorted((data / "graphs/uai").glob("*.uai")):
        model, (evidence,) = crfkit.read_uai(path, f"{path}.evid")
        seconds, found = timed(functools.partial(fresh_marginals, model, evidence), 5)
        published = published_marginals(path)
        error = max(np.abs(found[v] - expected).max() for v, expected in enumerate(published))
        log10_z = found.log_partition / np.log(10)
        name = f"{path.stem}: {found.method}, off by {error:.0e}, log10 Z {log10_z:.6f}"
        if path.stem not in COMPARED:
            row(name, "", f"{seconds:.3g} s")
            continue
        network = pyagrum.loadMRF(str(path))
        peer_seconds, _ = timed(functools.partial(agrum_marginals, network, len(published)), 3)
        compare(name, peer_seconds, seconds)
        ratios.append(peer_seconds / seconds)
    row("the geometric mean", "", "", f"{np.exp(np.log(ratios).mean()):.1f}x")


def loopy_propagation(data):
    """PGMAX_PYTHON names the interpreter of an environment that has PGMax."""
    rng = np.random.default_rng(0)
    unary, table = rng.normal(size=(50, 50, 8)), rng.normal(size=(8, 8)) / 2
    model = FactorGraph.grid((50, 50), unary, table)
    options = {"max_iterations": 100, "tolerance": 0}
    seconds, found = timed(lambda: graph.marginals(model, method="bp", damping=0.5, **options), 9)
    name = "loopy BP, 50 x 50 x 8, 100 iterations"
    if "PGMAX_PYTHON" not in os.environ:
        return row(name, "", f"{seconds:.3g} s")
    np.savez("grid", unary=unary.reshape(-1, 8), edges=graph.grid_edges((50, 50)), table=table)
    script = Path(__file__).with_name("pgmax_peer.py")
    output = subprocess.check_output([os.environ["PGMAX_PYTHON"], script, "grid.npz", "peer.npy"])
    compare(name, float(output), seconds)
    return row(
        "the largest difference",
        "",
        f"{np.abs(np.load('peer.npy') - found.probabilities).max():.0e}",
        "",
    )


def large_grids(data):
    script = """
import sys, time, numpy as np
from crfkit import graph
side, marks = int(sys.argv[1]), [0.0]
for n in 3, side:  # The first loads the kernels.
    unary = np.random.default_rng(0).normal(size=(n, n, 8))
    marks = [time.perf_counter()]
    model = graph.FactorGraph.grid((n, n), unary, 0.5)
    model.compile()
    marks.append(time.perf_counter())
    graph.marginals(model, method="bp", max_iterations=20, tolerance=0)
    marks.append(time.perf_counter())
print("{:.2f} s, {:.2f} s".format(*np.diff(marks)))
"""
    for side in (250, 500, 1000):
        done = process("python", "-c", script, side, repeats=3)
        row(
            f"a Potts grid, {side} x {side} x 8",
            *done.output.strip().split(", "),
            f"{done.megabytes:.0f} MiB",
        )


def letters(data, marks_ends):
    """Both sides have the same model: a weight for every pair, and a constant feature."""
    (X, y), (X_test, y_test) = graph_data.letters(data, marks_ends)
    lists, test_lists = (
        [[["bias", *map(str, np.flatnonzero(row))] for row in word] for word, _ in part]
        for part in (X, X_test)
    )
    names = [list(map(str, labels)) for labels in y]
    options = {"c2": 1.0, "feature.possible_states": True, "feature.possible_transitions": True}
    peer_seconds, _ = timed(lambda: peers.train_crfsuite(lists, names, "peer", **options), 3)
    seconds, model = timed(lambda: GraphCRF().fit(X, y), 5)
    compare("OCR letters" + ", with the ends marked" * marks_ends, peer_seconds, seconds)
    tagger = pycrfsuite.Tagger()
    tagger.open("peer")
    found = np.concatenate(list(map(tagger.tag, test_lists))).astype(int)
    scores = np.mean(found == np.concatenate(y_test)), model.score(X_test, y_test)
    row("its accuracy", *(f"{score:.2%}" for score in scores))


def graph_learning(data):
    for marks_ends in (False, True):
        letters(data, marks_ends)

    train, test = graph_data.snakes(data)
    for options in SNAKES:
        seconds, model = timed(lambda options=options: GraphCRF(**options).fit(*train), 3)
        scoring, accuracy = timed(lambda model=model: model.score(*test))
        row(f"snakes, {options}", "", f"{accuracy:.2%}", f"{seconds:.1f} s + {scoring:.1f} s")

    cora, parts = graph_data.cora(data)
    known, scored = parts["train"] >= 0, parts["test"] >= 0
    alone = crfkit.MaxEnt().fit(cora[0][known], parts["train"][known])
    baseline = f"{alone.score(cora[0][scored], parts['test'][scored]):.1%}"
    for options in {"pairwise": "potts"}, {}:
        seconds, model = timed(
            lambda options=options: GraphCRF(**options).fit([cora], [parts["train"]])
        )
        accuracy = model.score([cora], [parts["test"]], known=[parts["train"]])
        row(f"Cora, {options}", f"MaxEnt {baseline}", f"{accuracy:.1%}", f"{seconds:.1f} s")
