"""Time crfkit beside its peers on two threads: python benchmarks/run.py DATA [JOB...]

`docs/benchmarks.md` describes the data folder and each job.
"""

import gzip
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import corpora
import dense
import family
import graphs
import image_layers
import layer
import migration
import numpy as np
import peers
import pycrfsuite
import scale
import sklearn_crfsuite
from measure import compare, compare_rates, process, row, timed

import crfkit

AS_CRFSUITE = {"scheme": None, "start_end": False}
AS_CRFSUITE_FLAGS = ("--scheme", "none", "--no-start-end")
TRAIN = ("train", "train.txt", "--template", "template")
SPLITS = {
    "EWT XPOS": (
        "ud-english-ewt/en_ewt-ud-train.conllu.gz",
        "ud-english-ewt/en_ewt-ud-test.conllu.gz",
    ),
    "WNUT-17": ("wnut17/wnut17train.conll.gz", "wnut17/emerging.test.annotated"),
}


def cli_f1(model):
    return json.loads(process("crfkit", "eval", model, "test.txt", "--json").output)["f1"]


def open_crfsuite(path):
    tagger = pycrfsuite.Tagger()
    tagger.open(path)
    return tagger


def file_to_model(data):
    job = "crfsuite_file_to_model", "train.txt", "template", "peer"
    peer = process("python", peers.__file__, *job)
    default = process("crfkit", *TRAIN, "-o", "default.crf", repeats=5)
    same = process("crfkit", *TRAIN, "-o", "same.crf", *AS_CRFSUITE_FLAGS, repeats=5)
    objective = float(re.search(r"objective (\d+\.\d+)", same.log)[1])
    iterations = json.loads(peer.output)
    needed = next(
        (i for i, (loss, _) in enumerate(iterations) if loss <= objective), len(iterations)
    )
    spare = sum(seconds for _, seconds in iterations[needed + 1 :])
    compare("file to model, default settings", peer.seconds, default.seconds)
    compare("file to model, CRFsuite's model", peer.seconds, same.seconds)
    compare(f"the same, to the objective {objective}", peer.seconds - spare, same.seconds)
    compare("peak memory", peer.megabytes, default.megabytes, "MiB")
    row("F1 with default settings", "", f"{cli_f1('default.crf'):.2%}", "")


def python_features(data):
    lines = corpora.template_lines("template")
    train, test = corpora.read("train.txt"), corpora.read("test.txt")
    y, y_test = corpora.column(train, -1), corpora.column(test, -1)
    dicts = [[corpora.crfsuite_dicts(lines, rows) for rows in part] for part in (train, test)]
    for form, (X, X_test) in {"lists": map(corpora.as_lists, dicts), "dicts": dicts}.items():
        train_and_tag(form, X, y, X_test, y_test)


def train_and_tag(form, X, y, X_test, y_test):
    def fit():
        crf = crfkit.CRF(**AS_CRFSUITE).fit(X, y)
        crf.save("ours")
        return crf

    peer_seconds, iterations = timed(lambda: peers.train_crfsuite(X, y, "peer", c2=1.0))
    seconds, crf = timed(fit, 3)
    compare(f"training from {form}", peer_seconds, seconds)
    row("its objective", f"{iterations[-1][0]:.2f}", f"{crf.objective_:.2f}", "")

    tagger, n_tokens = open_crfsuite("peer"), sum(map(len, X_test))
    peer_seconds, theirs = timed(lambda: [tagger.tag(x) for x in X_test], 7)
    bulk, ours = timed(lambda: crf.predict(X_test), 7)
    single, _ = timed(lambda: [crf.predict([x]) for x in X_test], 7)
    row("its F1", *(f"{crfkit.evaluate(y_test, found).f1:.2%}" for found in (theirs, ours)), "")
    compare_rates(f"tagging {form} in bulk", n_tokens, peer_seconds, bulk)
    compare_rates(f"tagging {form}, one sentence a call", n_tokens, peer_seconds, single)


def all_pairs(data):
    flags = "--all-possible-states", "--all-possible-transitions", *AS_CRFSUITE_FLAGS
    peer = process("crf_learn", "-p", 2, "-c", 0.5, "template", "train.txt", "crfpp")
    ours = process("crfkit", *TRAIN, "-o", "all.crf", *flags, repeats=3)
    compare("all pairs, file to model: CRF++", peer.seconds, ours.seconds)
    objectives = (
        re.findall(r"obj=(\S+)", peer.output)[-1],
        re.search(r"objective (\S+)\.", ours.log)[1],
    )
    row("its objective", *objectives, "")
    Path("tagged.txt").write_text(process("crf_test", "-m", "crfpp", "test.txt").output)
    tagged = corpora.read("tagged.txt")
    peer_f1 = crfkit.evaluate(corpora.column(tagged, -2), corpora.column(tagged, -1)).f1
    row("its F1", f"{peer_f1:.2%}", f"{cli_f1('all.crf'):.2%}", "")

    def wapiti(n):
        job = "wapiti_training_seconds", "train.txt", "template", n
        return float(process("python", peers.__file__, *job).output.split()[-1])

    def crfkit_seconds(n):
        return process(
            "crfkit", *TRAIN, "-o", "x", *flags, "--max-iterations", n, repeats=3
        ).seconds

    compare(
        "all pairs, an iteration: Wapiti", *((f(40) - f(10)) / 30 for f in (wapiti, crfkit_seconds))
    )

    # Text that neither model was trained on, often enough to outweigh the start of a process.
    for copies in (1, 50):
        Path("bulk.txt").write_text(Path("test.txt").read_text() * copies)
        n_tokens = copies * sum(map(len, tagged))
        peer = process("crf_test", "-m", "crfpp", "bulk.txt")
        ours = process("crfkit", "tag", "all.crf", "bulk.txt", repeats=5)
        compare_rates(
            f"tagging {n_tokens:,} tokens: crf_test", n_tokens, peer.seconds, ours.seconds
        )


def elastic_net(data):
    for name, paths in SPLITS.items():
        elastic_net_and_built_in_template(
            name, *(corpora.read(data / "sequence" / p) for p in paths)
        )


def elastic_net_and_built_in_template(name, train, test):
    X, X_test = ([corpora.tutorial_dicts(rows) for rows in part] for part in (train, test))
    y, y_test = corpora.column(train, -1), corpora.column(test, -1)
    settings = {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "all_possible_transitions": True}
    peer_seconds, peer = timed(lambda: sklearn_crfsuite.CRF(**settings).fit(X, y), 3)
    seconds, crf = timed(lambda: crfkit.CRF(**settings, **AS_CRFSUITE).fit(X, y), 5)
    compare(f"{name}, c1 = c2 = 0.1, 100 iterations", peer_seconds, seconds)
    peer_objective = peer.training_log_.last_iteration["loss"]
    row("its objective", f"{peer_objective:.2f}", f"{crf.objective_:.2f}", "")

    seconds, crf = timed(lambda: crfkit.CRF().fit(corpora.column(train, 0), y))
    predictions = list(peer.predict(X_test)), crf.predict(corpora.column(test, 0))
    scores = (f"{crfkit.evaluate(y_test, found).f1:.2%}" for found in predictions)
    row(f"{name}, built-in template, trained in {seconds:.1f} s", *scores, "")


def start_up(data):
    Path("one.txt").write_text(Path("test.txt").read_text().partition("\n\n")[0])
    commands = {"train": (*TRAIN, "-o", "m.crf"), "tag, one sentence": ("tag", "m.crf", "one.txt")}
    for name, command in commands.items():
        with tempfile.TemporaryDirectory() as cache:
            first = process("crfkit", *command, NUMBA_CACHE_DIR=cache)
            later = process("crfkit", *command, NUMBA_CACHE_DIR=cache, repeats=5)
        row(f"crfkit {name}", f"first run {first.seconds:.1f} s", f"then {later.seconds:.2f} s", "")


def other_calls(data):
    """Calls with no peer, to catch a slow one."""
    train = corpora.read("train.txt")
    X, y = [[cells[:2] for cells in rows] for rows in train], corpora.column(train, -1)
    n_tokens, rng = sum(map(len, X)), np.random.default_rng(0)
    crf, built_in = (crfkit.CRF(template=name).fit(X, y) for name in ("template", "default"))
    vectors = [rng.normal(size=(len(x), 300)).astype(np.float32) for x in X]
    dense = crfkit.CRF(max_iterations=20).fit(vectors, y)
    scores = rng.normal(size=(n_tokens, 22)), rng.normal(size=(22, 22))
    calls = {
        "predict": lambda: crf.predict(X),
        "predict, one sentence a call": lambda: [crf.predict([x]) for x in X],
        "predict, built-in template": lambda: built_in.predict(X),
        "predict, 300 dense features": lambda: dense.predict(vectors),
        "predict_proba": lambda: crf.predict_proba(X),
        "predict_marginals": lambda: crf.predict_marginals(X),
        "predict_nbest, n = 5": lambda: crf.predict_nbest(X),
        "evaluate": lambda: crf.evaluate(X, y),
    }
    for name in ("viterbi", "marginals", "nbest", "sample", "entropy"):
        calls[f"chain.{name}"] = lambda name=name: getattr(crfkit.chain, name)(*scores)
    for name, call in calls.items():
        row(name, "", f"{n_tokens / timed(call, 3)[0] / 1e6:.2f} M tokens/s", "")


JOBS = [file_to_model, python_features, all_pairs, elastic_net, start_up, other_calls]


def main(data, *names):
    data = Path(data).resolve()
    others = [
        job
        for module in (family, graphs, dense, layer, image_layers, migration, scale)
        for job in module.JOBS
    ]
    jobs = {job.__name__: job for job in [*JOBS, *others]}
    os.environ["OMP_NUM_THREADS"] = "2"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in ("train.txt", "test.txt"):
            packed = data / f"sequence/conll2000/{name}.gz"
            Path(name).write_bytes(gzip.decompress(packed.read_bytes()))
        Path("template").write_text(
            (data / "formats/crfpp/templates/chunking.template").read_text()
        )
        row("work", "peer", "crfkit", "ratio")
        row(*["---"] * 4)
        for name in names or jobs:
            jobs[name](data)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
