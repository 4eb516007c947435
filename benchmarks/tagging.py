"""Training and tagging with the linear-chain CRF, beside CRFsuite, CRF++ and Wapiti."""

import json
import re
from pathlib import Path

import corpora
import peers
import pycrfsuite
import sklearn_crfsuite
from measure import compare, compare_rates, process, row, timed

import crfkit

AS_CRFSUITE = {"scheme": None, "start_end": False}
AS_CRFSUITE_FLAGS = ("--scheme", "none", "--no-start-end")
ALL_PAIRS = ("--all-possible-states", "--all-possible-transitions")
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
    default = process("crfkit", *TRAIN, "-o", "default.crf", repeats=3)
    same = process("crfkit", *TRAIN, "-o", "same.crf", *AS_CRFSUITE_FLAGS, repeats=3)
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
    row("F1 with default settings", "", f"{cli_f1('default.crf'):.2%}")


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
    row("its objective", f"{iterations[-1][0]:.2f}", f"{crf.objective_:.2f}")

    tagger, n_tokens = open_crfsuite("peer"), sum(map(len, X_test))
    peer_seconds, theirs = timed(lambda: [tagger.tag(x) for x in X_test], 7)
    bulk, ours = timed(lambda: crf.predict(X_test), 7)
    single, _ = timed(lambda: [crf.predict([x]) for x in X_test], 7)
    row("its F1", *(f"{crfkit.evaluate(y_test, found).f1:.2%}" for found in (theirs, ours)))
    compare_rates(f"tagging {form} in bulk", n_tokens, peer_seconds, bulk)
    compare_rates(f"tagging {form}, one sentence a call", n_tokens, peer_seconds, single)


def all_pairs(data):
    flags = *ALL_PAIRS, *AS_CRFSUITE_FLAGS
    peer = process("crf_learn", "-p", 2, "-c", 0.5, "template", "train.txt", "crfpp")
    ours = process("crfkit", *TRAIN, "-o", "all.crf", *flags, repeats=3)
    compare("all pairs, file to model", peer.seconds, ours.seconds)
    objectives = (
        re.findall(r"obj=(\S+)", peer.output)[-1],
        re.search(r"objective (\S+)\.", ours.log)[1],
    )
    row("its objective", *objectives)
    Path("tagged.txt").write_text(process("crf_test", "-m", "crfpp", "test.txt").output)
    tagged = corpora.read("tagged.txt")
    peer_f1 = crfkit.evaluate(corpora.column(tagged, -2), corpora.column(tagged, -1)).f1
    row("its F1", f"{peer_f1:.2%}", f"{cli_f1('all.crf'):.2%}")


def wapiti_iterations(data):
    """The difference between two runs, which leaves reading and saving out."""

    def wapiti(kind, n):
        job = "wapiti_training_seconds", "train.txt", "template", n, kind
        return float(process("python", peers.__file__, *job).output.split()[-1])

    def ours(kind, n):
        flags = *ALL_PAIRS, "--scheme", "none", "--model", kind, "--max-iterations", n
        return process("crfkit", *TRAIN, "-o", "x", *flags, repeats=3).seconds

    for kind in "crf", "memm":
        seconds = ((side(kind, 25) - side(kind, 5)) / 20 for side in (wapiti, ours))
        compare(f"an iteration of the {kind.upper()}", *seconds)


def tagging_files(data):
    """How well the models are trained does not change the work, so each gets three iterations."""
    process("crf_learn", "-p", 2, "-m", 3, "template", "train.txt", "crfpp")
    process(
        "crfkit", *TRAIN, "-o", "all.crf", *ALL_PAIRS, *AS_CRFSUITE_FLAGS, "--max-iterations", 3
    )
    # Text that neither model was trained on, often enough to outweigh the start of a process.
    for copies in (1, 50):
        Path("bulk.txt").write_text(Path("test.txt").read_text() * copies)
        n_tokens = copies * sum(map(len, corpora.read("test.txt")))
        peer = process("crf_test", "-m", "crfpp", "bulk.txt")
        ours = process("crfkit", "tag", "all.crf", "bulk.txt", repeats=5)
        compare_rates(f"tagging {n_tokens:,} tokens", n_tokens, peer.seconds, ours.seconds)


def elastic_net(data):
    for name, paths in SPLITS.items():
        elastic_net_and_built_in_template(
            name, *(corpora.read(data / "sequence" / p) for p in paths)
        )


def elastic_net_and_built_in_template(name, train, test):
    X, X_test = ([corpora.tutorial_dicts(rows) for rows in part] for part in (train, test))
    y, y_test = corpora.column(train, -1), corpora.column(test, -1)
    settings = {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "all_possible_transitions": True}
    peer_seconds, peer = timed(lambda: sklearn_crfsuite.CRF(**settings).fit(X, y))
    seconds, crf = timed(lambda: crfkit.CRF(**settings, **AS_CRFSUITE).fit(X, y), 3)
    compare(f"{name}, c1 = c2 = 0.1, 100 iterations", peer_seconds, seconds)
    peer_objective = peer.training_log_.last_iteration["loss"]
    row("its objective", f"{peer_objective:.2f}", f"{crf.objective_:.2f}")

    seconds, crf = timed(lambda: crfkit.CRF().fit(corpora.column(train, 0), y))
    predictions = list(peer.predict(X_test)), crf.predict(corpora.column(test, 0))
    scores = (f"{crfkit.evaluate(y_test, found).f1:.2%}" for found in predictions)
    row(f"{name}, built-in template, trained in {seconds:.1f} s", *scores)
