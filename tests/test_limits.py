"""Each limit of docs/limits.md that is cheap to pass is refused by name, just past its bound."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import crfkit
from crfkit import InputError, dense, graph
from crfkit.formats.corpus import read_corpus
from crfkit.formats.rasters import pictures
from crfkit.formats.word_vectors import read_vectors

PAIR = np.full((2, 2, 3), 0.5)
GREY = np.zeros((2, 3))


def file(content, name="f"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def fit(token, **settings):
    return crfkit.CRF(**settings).fit([[token]], [["A"]])


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1.0


def empty_png(width, height):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return file(b"\x89PNG\r\n\x1a\n" + b"".join(framed), "f.png")


def nn():
    return pytest.importorskip("crfkit.nn")


CASES = {
    "labels": ("5,000", lambda: crfkit.CRF().fit([["a"] * 5001], [list(map(str, range(5001)))])),
    "states": ("5,000", lambda: crfkit.HMM(n_states=5001).fit([["a"]])),
    "value": ("1e15", lambda: fit({"a": 1.1e15})),
    "nesting": ("16", lambda: fit(nested(17))),
    "n-best": ("10,000", lambda: crfkit.chain.nbest(np.zeros((2, 2)), np.zeros((2, 2)), n=10_001)),
    "chain score": (r"1e\+100", lambda: crfkit.chain.viterbi([[1.1e100]], [[0.0]])),
    "columns": ("1,000", lambda: read_corpus(file("a " * 1001))),
    "sheet columns": ("1,000", lambda: read_corpus(file("a," * 1000 + "a", "f.csv"))),
    "cell": ("131,072", lambda: read_corpus(file("word,tag\n" + "a" * 131_073 + ",O\n"))),
    "template": ("1,048,576", lambda: fit("a", template=file("#" * (2**20 + 1)))),
    "offset": ("1,?000", lambda: fit("a", template=file("U:%x[1001,0]\n"))),
    "vector": ("16,384", lambda: list(read_vectors(file("a" + " 1" * 16_385), bool))),
    "hidden size": ("4,096", lambda: nn().BiLSTMCRF(9, 2, hidden_size=4097)),
    "layers": ("16", lambda: nn().BiLSTMCRF(9, 2, num_layers=17)),
    "layer labels": ("10,000", lambda: nn().CRF(10_001)),
    "variables": ("100,000,000", lambda: graph.grid_edges((10_001, 10_000))),
    "graph states": ("500,000,000", lambda: graph.FactorGraph([500_000_001])),
    "graph score": ("1e15", lambda: graph.FactorGraph([1]).add_factor([0], scores=[1.1e15])),
    "drawing": ("1,000", lambda: graph.FactorGraph([2] * 1001).draw()),
    "UAI order": ("60", lambda: crfkit.read_uai(file("MARKOV 1 2 1 61 0"))),
    "classes": ("4,096", lambda: crfkit.refine(GREY, np.ones((4097, 2, 3)) / 4097)),
    "bands": ("4,096", lambda: crfkit.refine(np.zeros((2, 3, 4097)), PAIR)),
    "coordinates": ("16", lambda: crfkit.refine(GREY[0], PAIR[0], positions=np.zeros((3, 17)))),
    "features": (
        "64",
        lambda: dense.mean_field(PAIR, [dense.Kernel(1, features=np.zeros((2, 3, 65)))]),
    ),
    "window": ("255", lambda: crfkit.refine(GREY, PAIR, window=257)),
    "iterations": ("10,000", lambda: crfkit.refine(GREY, PAIR, iterations=10_001)),
    "weight": (r"1e\+06", lambda: crfkit.refine(GREY, PAIR, w1=1.1e6)),
    "pixels": ("179 million", lambda: pictures.read(empty_png(13_378, 13_378), "image", [])),
}


@pytest.mark.parametrize("name", CASES)
def test_just_past_a_limit(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bound, attempt = CASES[name]
    with pytest.raises(InputError, match=bound):
        attempt()
