"""The adapters beside the originals, and opening other tools' models."""

import gzip
from pathlib import Path
from xml.etree import ElementTree

import corpora
import dense_peer
import image_data
import numpy as np
import pycrfsuite
import sklearn_crfsuite
from measure import compare, process, race, row, timed

import crfkit
from crfkit import compat


def adapter_training(data):
    train, test = map(corpora.read, ("train.txt", "test.txt"))
    lines = corpora.template_lines("template")
    X, X_test = ([corpora.crfsuite_dicts(lines, rows) for rows in part] for part in (train, test))
    y, y_test = corpora.column(train, -1), corpora.column(test, -1)
    usual = {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "all_possible_transitions": True}
    for work, size, options in (
        ("c1 = c2 = 0.1, 100 iterations", None, usual),
        ("the same, 500 sentences", 500, usual),
        ("the same, 20 sentences", 20, usual),
        *(
            (f"{name}, 20 epochs", None, {"algorithm": name, "max_iterations": 20})
            for name in ("l2sgd", "ap", "pa", "arow")
        ),
    ):
        models = [module.CRF(**options) for module in (sklearn_crfsuite, compat.sklearn_crfsuite)]
        models[1].fit(X[:500], y[:500])
        seconds, cells = [], []
        for crf, repeats in zip(models, (1, 3), strict=True):
            seconds.append(timed(lambda crf=crf, n=size: crf.fit(X[:n], y[:n]), repeats)[0])
            f1, loss = (
                crfkit.evaluate(y_test, crf.predict(X_test)).f1,
                crf.training_log_.last_iteration["loss"],
            )
            objective = "" if "algorithm" in options else f", objective {loss:,.2f}"
            cells.append(f"{seconds[-1]:.3g} s, F1 {100 * f1:.2f}{objective}")
        row(f"`fit`, {work}", *cells, f"{seconds[0] / seconds[1]:.1f}x")
    for method in "predict", "predict_marginals":
        calls = [lambda crf=crf, name=method: getattr(crf, name)(X_test) for crf in models]
        compare(f"`{method}`", *race(*calls), "ms")
    calls = [lambda crf=crf: [crf.tagger_.tag(x) for x in X_test] for crf in models]
    compare("`Tagger.tag`, a sentence a call", *race(*calls), "ms")
    compare("`Tagger.info`", *race(*[crf.tagger_.info for crf in models]), "ms")


def adapter_addresses(data):
    import usaddress

    root = ElementTree.parse(data / "sequence/us-addresses/test_labeled.xml").getroot()
    addresses = [" ".join(part.text for part in address) for address in root]
    taggers = [module.Tagger() for module in (pycrfsuite, compat.pycrfsuite)]
    for tagger in taggers:
        tagger.open(usaddress.MODEL_PATH)

    def parse(tagger, texts):
        usaddress.TAGGER = tagger
        return [usaddress.parse(text) for text in texts]

    assert parse(taggers[0], addresses) == parse(taggers[1], addresses)
    for work, texts in (
        ("one address", addresses),
        ("three words", ["12 Elm St"] * 150),
        ("one word", ["Chicago"] * 150),
    ):
        seconds = race(*[lambda t=tagger, x=texts: parse(t, x) for tagger in taggers])
        compare(f"`usaddress.parse`, {work}", *1e3 * seconds / len(texts), "µs")
    script = "import usaddress; usaddress.parse('12 Elm St')"
    starts = script, f"import crfkit.compat; crfkit.compat.install(); {script}"
    compare(
        "a process that parses one",
        *(process("python", "-c", s, repeats=5).seconds for s in starts),
    )
    cold = process("python", "-c", starts[1], NUMBA_CACHE_DIR=str(Path("cold").resolve()))
    row("the same, compiling", "", f"{cold.seconds:.1f} s")


def adapter_layer(data):
    import torch
    import torchcrf

    for n_rows, length, n_labels in (32, 128, 9), (32, 40, 23), (16, 256, 73), (1, 20, 9):
        layers = torchcrf.CRF(n_labels), compat.torchcrf.CRF(n_labels)
        layers[1].load_state_dict(layers[0].state_dict())
        emissions = torch.randn(length, n_rows, n_labels, requires_grad=True)
        tags, mask = (
            torch.randint(n_labels, (length, n_rows)),
            torch.ones(length, n_rows, dtype=bool),
        )
        inputs = emissions, tags, mask
        for work, call in (
            ("loss and backward", lambda layer, x: (-layer(*x)).backward()),
            ("`decode`", lambda layer, x: layer.decode(x[0], x[2])),
        ):
            calls = [lambda c=call, m=layer, x=inputs: c(m, x) for layer in layers]
            compare(
                f"{work}, {n_rows} x {length} x {n_labels}",
                *race(*calls),
                "ms",
            )


def adapter_dense(data):
    from pydensecrf import densecrf

    def infer(module, image, unary, setting, normalization, is_stepwise):
        crf, how = (
            module.DenseCRF2D(*image.shape[1::-1], len(unary)),
            {"normalization": normalization},
        )
        crf.setUnaryEnergy(unary)
        crf.addPairwiseGaussian(setting["sigma_gamma"], setting["w2"], **how)
        crf.addPairwiseBilateral(
            setting["sigma_alpha"], setting["sigma_beta"], image, setting["w1"], **how
        )
        if not is_stepwise:
            return np.array(crf.inference(5))
        state = crf.startInference()
        for _ in range(5):
            crf.stepInference(*state)
        return np.array(state[0])

    images, probabilities, _ = image_data.labelled(data, "voc7")
    photographs = list(zip(images, probabilities, strict=True))
    smooth = [(images[0], image_data.likely_everywhere(21, images[0].shape[:2]))]
    for name, setting in dense_peer.SETTINGS.items():
        for work, cases, *options in (
            ("7 photographs", photographs, 3, False),
            ("all classes likely", smooth, 3, False),
            ("step by step", photographs[:1], 3, True),
            ("`NORMALIZE_AFTER`", photographs[:1], 2, False),
        ):
            times, error = np.zeros(2), 0
            for image, planes in cases:
                inputs = (
                    np.array(image),
                    np.ascontiguousarray(dense_peer.energies(planes)),
                    setting,
                    *options,
                )
                calls = [
                    lambda m=module, x=inputs: infer(m, *x)
                    for module in (densecrf, compat.pydensecrf.densecrf)
                ]
                error = max(error, np.abs(calls[0]() - calls[1]()).max())
                times += race(*calls)
            compare(f"{work}, {name} (within {error:.0e})", *times / len(cases), "ms")


def foreign_models(data):
    import wapiti

    process("crf_learn", "-m", 3, "-p", 2, "-t", "template", "train.txt", "crfpp")
    process("crfkit", "train", "train.txt", "--template", "template", "-o", "ours")
    process("crfkit", "convert", "ours", "-o", "large.crfsuite")
    model = wapiti.Model(Path("template").read_text(), maxiter=3, rho1=0.0, nthread=1)
    model.train(["\n".join(map(" ".join, rows)) for rows in corpora.read("train.txt")])
    model.save("wapiti")
    samples = "crfsuite/model.crfsuite", "crfpp/model.bin", "crfpp/model.txt", "wapiti/model.txt"
    for path in [
        *(data / f"formats/{name}.gz" for name in samples),
        *map(Path, ("large.crfsuite", "crfpp", "crfpp.txt", "wapiti")),
    ]:
        size = (
            len(gzip.decompress(path.read_bytes())) if path.suffix == ".gz" else path.stat().st_size
        )
        seconds = timed(lambda path=path: crfkit.load(path), 5)[0]
        whole = process("python", "-c", f"import crfkit; crfkit.load('{path}')", repeats=3).seconds
        row(
            f"`load`, {path.name}, {size / 1e6:.1f} MB",
            f"{seconds:.3f} s",
            f"{whole:.2f} s",
        )
