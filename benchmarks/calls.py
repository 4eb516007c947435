"""Every public function and command, on a tiny input, a usual one and ten times that.

These have no peer. They are there to show a slow call, a large fixed cost or a cost that is not
linear. Each function that starts with `_calls_on` gives its calls for one size.
"""

import functools
import tempfile
from pathlib import Path

import corpora
import image_data
import numpy as np
from measure import process, row, timed
from PIL import Image

import crfkit
from crfkit import chain, dense, graph

SENTENCES = 2, 893, 8930
PICTURES = (16, 16), (375, 500), (1186, 1581)


def _duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{float(f'{1000 * seconds:.3g}'):g} ms"


def _seconds(call):
    """The first call may compile, and says how many more fit in a fifth of a second."""
    first, _ = timed(call)
    return timed(call, int(np.clip(0.2 / first, 1, 101)))[0]


def _tabulate(calls_on, sizes):
    columns = [{name: _seconds(call) for name, call in calls_on(size).items()} for size in sizes]
    for name in columns[0]:
        row(f"`{name}`", *(_duration(column[name]) for column in columns))


def _each(owner, names, *arguments, prefix="", **options):
    return {
        prefix + name: functools.partial(getattr(owner, name), *arguments, **options)
        for name in names.split()
    }


def _calls_on_sequences(n):
    rows = corpora.read("train.txt")[:n]
    X, y = [[cells[:2] for cells in x] for x in rows], corpora.column(rows, -1)
    words, rng, few = corpora.column(rows, 0), np.random.default_rng(0), {"max_iterations": 10}
    crf, built_in = crfkit.CRF(template="template", **few), crfkit.CRF(**few).fit(words, y)
    memm, hmm = crfkit.MEMM(template="template", **few).fit(X, y), crfkit.HMM().fit(words, y)
    vectors = [rng.normal(size=(len(x), 300)).astype(np.float32) for x in X]
    on_vectors = crfkit.CRF(**few).fit(vectors, y)
    items, classes = [d for x in rows for d in corpora.tutorial_dicts(x)], np.concatenate(y)
    maxent, segmenter = crfkit.MaxEnt(**few), crfkit.Segmenter(crfkit.CRF(**few))
    some = [
        [None if label.endswith("-NP") and rng.random() < 0.9 else label for label in x] for x in y
    ]
    whole, raw = [cells for x in X for cells in x], list(map("".join, words))
    return {
        "CRF.fit": lambda: crf.fit(X, y),
        "CRF.fit(path)": lambda: crfkit.CRF(template="template", **few).fit(_corpus(n)),
        "CRF.fit(words)": lambda: built_in.fit(words, y),
        "CRF.fit(vectors)": lambda: on_vectors.fit(vectors, y),
        "CRF.fit(partial labels)": lambda: crfkit.CRF(template="template", **few).fit(X, some),
        "CRF.partial_fit": lambda: crfkit.CRF(warm_start=crf, **few).partial_fit(X, y),
        "CRF.save": lambda: crf.save("model"),
        "load": lambda: crfkit.load("model"),
        **_each(crf, "predict predict_proba predict_marginals predict_nbest predict_entities", X),
        "predict, a sentence a call": lambda: [crf.predict([x]) for x in X],
        "predict(words)": lambda: built_in.predict(words),
        "predict(vectors)": lambda: on_vectors.predict(vectors),
        "predict(allowed)": lambda: crf.predict(X, some),
        **_each(crf, "log_probability evaluate", X, y),
        "span_probability": lambda: crf.span_probability(whole, 0, 1, "NP"),
        **_each(crf, "scores matrices", whole),
        "top_features": crf.top_features,
        "state_weights_": lambda: crf.state_weights_,
        "crfkit.evaluate": lambda: crfkit.evaluate(y, y),
        "inspect": lambda: str(crfkit.inspect(crf, X, y)),
        "explain": lambda: str(crfkit.explain(crf, X[0], 0)),
        "MEMM.fit": lambda: memm.fit(X, y),
        "MEMM.predict": lambda: memm.predict(X),
        "HMM.fit": lambda: hmm.fit(words, y),
        "HMM.fit(no labels)": lambda: crfkit.HMM(20, **few).fit(words),
        **_each(hmm, "predict log_likelihood", words, prefix="HMM."),
        "HMM.sample": lambda: hmm.sample(24, n),
        "MaxEnt.fit": lambda: maxent.fit(items, classes),
        **_each(maxent, "predict predict_proba", items, prefix="MaxEnt."),
        "Segmenter.fit": lambda: segmenter.fit(words),
        "Segmenter.predict": lambda: segmenter.predict(raw),
    }


@functools.cache
def _corpus(n):
    path = Path(f"{n}.txt")
    path.write_text("\n\n".join(Path("train.txt").read_text().split("\n\n")[:n]) + "\n")
    return path


def sequence_calls(data):
    _tabulate(_calls_on_sequences, SENTENCES)


def _calls_on_chain(length):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(length, 22)), rng.normal(size=(22, 22))
    matrices = rng.random((length + 1, 22, 22))
    questions = (
        "log_partition marginals edge_marginals viterbi posterior_decode nbest sample entropy"
    )
    return {
        **_each(chain, questions, *scores),
        **_each(chain, "log_probability", np.zeros(length, int), *scores),
        **_each(chain, "from_matrices", matrices),
    }


def chain_calls(data):
    _tabulate(_calls_on_chain, (20, 10_000, 100_000))


def _uai(side):
    """A binary grid."""
    edges, path = graph.grid_edges((side, side)), Path(f"{side}.uai")
    scopes = "".join(f"2 {a} {b}\n" for a, b in edges)
    head = f"MARKOV\n{side**2}\n{'2 ' * side**2}\n{len(edges)}\n"
    path.write_text(head + scopes + "4\n1.5 1 0.9 1.4\n" * len(edges))
    return path


def _calls_on_graph(side):
    rng, cells = np.random.default_rng(0), side**2
    unary, edges = rng.normal(size=(side, side, 8)), graph.grid_edges((side, side))
    grid, binary = (graph.FactorGraph.grid((side, side), x, 1) for x in (unary, unary[..., :2]))
    strip = graph.FactorGraph.grid((3, cells // 3), rng.normal(size=(3, cells // 3, 4)), 1)
    y = [np.arange(cells) * 4 // cells]
    X, path = [(np.eye(4)[y[0]] + rng.normal(size=(cells, 4)), edges)], _uai(side)
    models = {
        objective: crfkit.GraphCRF(objective=objective, max_iterations=10)
        for objective in ("likelihood", "pseudo-likelihood", "margin")
    }
    questions = "log_partition marginals factor_marginals best"
    return {
        "FactorGraph.grid": lambda: graph.FactorGraph.grid((side, side), unary, 1).compile(),
        "read_uai": lambda: crfkit.read_uai(path),
        **_each(graph, f"{questions} sample", strip, prefix="strip: "),
        "strip: probability": lambda: graph.probability(strip, {0: 0}),
        **_each(graph, questions, grid, prefix="grid: "),
        "grid: sample(sweeps=20)": lambda: graph.sample(grid, sweeps=20),
        "grid: best, two labels": lambda: graph.best(binary),
        **{f"GraphCRF.fit({k})": functools.partial(m.fit, X, y) for k, m in models.items()},
        **_each(models["likelihood"], "predict predict_proba", X, prefix="GraphCRF."),
        "GraphCRF.factor_graph": lambda: models["likelihood"].factor_graph(X[0]),
        "GraphCRF.save": lambda: models["likelihood"].save("model"),
        "load": lambda: crfkit.load("model"),
    }


def graph_calls(data):
    _tabulate(_calls_on_graph, (3, 70, 221))


def _picture(data, shape):
    """A photograph or a mosaic of them, and a network's probabilities."""
    return image_data.mosaic(*image_data.labelled(data, "voc7")[:2], shape)


def _truth(planes):
    labels = planes.argmax(axis=0).astype(np.uint8)
    labels[:4] = 1  # A tiny picture has only background.
    return labels


def _calls_on_picture(data, shape):
    image, planes = _picture(data, shape)
    normalised = ((image / 255 - 0.45) / 0.225).astype(np.float32)
    last, labels = np.moveaxis(planes, 0, -1).copy(), _truth(planes)
    coarse, places = np.log(planes[:, ::8, ::8]), np.indices(shape).reshape(2, -1).T
    terms = [dense.Kernel(4, 67, image, 3), dense.Kernel(3, 1)]
    refine = functools.partial(crfkit.refine, image, planes)
    return {
        "refine": refine,
        "refine(normalised floats)": lambda: crfkit.refine(normalised, planes),
        "refine(classes last)": lambda: crfkit.refine(image, last),
        "refine(logits at 1/8 size)": lambda: crfkit.refine(image, logits=coarse),
        "refine(labels)": lambda: crfkit.refine(image, labels=labels, classes=21),
        "refine(compatibility)": lambda: refine(compatibility=1 - np.eye(21) + np.eye(21, k=1)),
        "refine(no normalisation)": lambda: refine(normalization="none"),
        "refine(window)": lambda: refine(window=11, pool=4),
        "refine(point cloud)": lambda: crfkit.refine(
            image.reshape(-1, 3), planes.reshape(21, -1), positions=places
        ),
        "DenseCRF.predict": lambda: crfkit.DenseCRF().predict(image, planes),
        "DenseCRF.fit(steps=10)": lambda: crfkit.DenseCRF(steps=10).fit(
            [image], [planes], [labels]
        ),
        "dense.mean_field": lambda: dense.mean_field(planes, terms),
        "dense.energy": lambda: dense.energy(labels, planes, terms),
    }


def image_calls(data):
    _tabulate(functools.partial(_calls_on_picture, data), PICTURES)


def _calls_on_batch(shape):
    import torch

    layer, emissions = crfkit.nn.CRF(9), torch.randn(*shape, 9, requires_grad=True)
    labels, allowed = torch.randint(9, shape), torch.rand(*shape, 9) < 0.9
    network, words = crfkit.nn.BiLSTMCRF(1000, 9), torch.randint(1, 1000, shape)
    questions = "decode viterbi nbest sample marginals log_partition entropy"
    return {
        "loss, backward": lambda: layer(emissions, labels).backward(),
        "partial loss, backward": lambda: layer(emissions, allowed).backward(),
        "marginals, backward": lambda: layer.marginals(emissions).square().sum().backward(),
        "entropy, backward": lambda: layer.entropy(emissions).sum().backward(),
        **{k: torch.no_grad()(v) for k, v in _each(layer, questions, emissions).items()},
        "first_piece_mask": functools.partial(crfkit.nn.first_piece_mask, labels.tolist()),
        "BiLSTMCRF, backward": lambda: network(words, labels).backward(),
        "BiLSTMCRF.decode": torch.no_grad()(lambda: network.decode(words)),
    }


def layer_calls(data):
    _tabulate(_calls_on_batch, [(1, 20), (32, 128), (320, 128)])


def _commands(data, sentences, shape, side):
    corpus, (image, planes) = _corpus(sentences), _picture(data, shape)
    Image.fromarray(image).save("image.png")
    Image.fromarray(_truth(planes)).save("truth.png")
    np.save("planes.npy", planes)
    return {
        "template": "template",
        "train": f"train {corpus} --template template -o model",
        "tag": f"tag model {corpus}",
        "tag --marginals": f"tag model {corpus} --marginals",
        "tag --nbest 5": f"tag model {corpus} --nbest 5",
        "tag --entities": f"tag model {corpus} --entities",
        "eval": f"eval model {corpus}",
        "inspect --html": f"inspect model {corpus} --html page.html",
        "convert": "convert model -o converted.crf",
        "train --model hmm": f"train {corpus} --model hmm -o other",
        "compare": f"compare {corpus} {corpus} --template template",
        "refine": "refine image.png planes.npy -o labels.png",
        "fit --steps 10": "fit image.png planes.npy truth.png -o other --steps 10",
        "infer": f"infer {_uai(side)}",
    }


def command_calls(data):
    """The first run is on the usual input, with no compiled code."""
    table = {}
    for size in zip(SENTENCES, PICTURES, (3, 70, 221), strict=True):
        for name, command in _commands(data, *size).items():
            cells = table.setdefault(name, {})
            cells[size] = process("crfkit", *command.split(), repeats=2).seconds
            if size[0] == SENTENCES[1]:
                with tempfile.TemporaryDirectory() as cache:
                    cells["first"] = process(
                        "crfkit", *command.split(), NUMBA_CACHE_DIR=cache
                    ).seconds
    for name, cells in table.items():
        first = cells.pop("first")
        row(f"`crfkit {name}`", *(f"{x:.2f} s" for x in cells.values()), f"{first:.1f} s")


_SCRIPTS = {
    "nn.CRF": "crfkit.nn.CRF(23)(torch.zeros(32, 40, 23), torch.zeros(32, 40).long()).backward()",
    **{
        f"nn.{kind}": f"crfkit.nn.{kind}(21)(torch.randn(1, 21, 64, 64), torch.rand(1, 3, 64, 64))"
        ".sum().backward()"
        for kind in ("DenseCRF", "ConvCRF")
    },
    "CRF": "crfkit.CRF().fit([['a', 'b']], [['A', 'B']]).predict([['a']])",
    "GraphCRF": "y = torch.arange(400).numpy() // 200; "
    "X = [(y[:, None] - 0.5, crfkit.graph.grid_edges((20, 20)))]; "
    "crfkit.GraphCRF().fit(X, [y]).predict(X)",
}


def first_calls(data):
    """From after PyTorch's own import: crfkit's, and a first small job."""
    for name, code in _SCRIPTS.items():
        script = (
            f"import time, torch; started = time.perf_counter(); import crfkit; {code}; "
            "print(time.perf_counter() - started)"
        )
        with tempfile.TemporaryDirectory() as cache:
            runs = [process("python", "-c", script, NUMBA_CACHE_DIR=cache) for _ in range(2)]
        row(f"`{name}`", *(f"{float(run.output):.2f} s" for run in runs))
