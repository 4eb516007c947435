"""The data sets for CRFs on graphs, as `GraphCRF` takes them."""

import numpy as np
from scipy import sparse

from crfkit.graph import grid_edges


def letters(data, marks_ends=False):
    """(graphs, labels) of fold 1, and of the other nine. Features can mark a word's ends."""
    arrays = np.load(data / "graphs/ocr_letters/letters.npz")
    cuts = np.cumsum(arrays["lengths"])[:-1]
    words = np.split(arrays["pixels"].astype(np.float32), cuts)
    if marks_ends:
        words = [np.hstack([word, np.eye(len(word))[:, [0, -1]]]) for word in words]
    X, y = [(word, grid_edges(len(word))) for word in words], np.split(arrays["labels"], cuts)
    folds = arrays["folds"]
    chosen = np.flatnonzero(folds == 1), np.flatnonzero(folds != 1)
    return [([X[i] for i in part], [y[i] for i in part]) for part in chosen]


def snakes(data):
    """PyStruct's features: a 3 x 3 window of colours, and for each direction both ends' windows."""
    arrays, parts = np.load(data / "graphs/snakes/snakes.npz"), []
    palette = np.unique(arrays["train_rgb"], axis=0)
    background = (palette == [0, 0, palette.max()]).all(axis=1)
    for part in ("train", "test"):
        shapes = arrays[f"{part}_shapes"].astype(int)
        cuts = np.cumsum(shapes.prod(axis=1))[:-1]
        colours = (arrays[f"{part}_rgb"][:, None] == palette).all(axis=2)
        X = []
        for (height, width), image in zip(shapes, np.split(colours, cuts), strict=True):
            padded = np.tile(background, (height + 2, width + 2, 1))
            padded[1:-1, 1:-1] = image.reshape(height, width, -1)
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
            nodes, edges = windows.reshape(height * width, -1), grid_edges((height, width))
            ends = np.hstack([nodes[edges[:, 0]], nodes[edges[:, 1]]])
            is_down = np.diff(edges) > 1
            X.append((nodes, edges, np.hstack([ends * is_down, ends * ~is_down])))
        parts.append((X, np.split(arrays[f"{part}_labels"], cuts)))
    return parts


def cora(data):
    """The graph, and for each part of the split its labels, with -1 for all other nodes."""
    arrays = np.load(data / "graphs/cora/cora.npz")
    labels = arrays["labels"].astype(int)
    parts = {
        part: np.where(np.isin(np.arange(len(labels)), arrays[part]), labels, -1)
        for part in ("train", "val", "test")
    }
    return (sparse.csr_array(arrays["features"]), arrays["edges"]), parts
