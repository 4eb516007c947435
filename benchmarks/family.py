"""The log-linear model, the HMM, online trainers, the search and word segmentation."""

import json
import warnings

import corpora
import numpy as np
import peers
import pycrfsuite
import sklearn_crfsuite
from hmmlearn.hmm import CategoricalHMM
from measure import compare, process, row, timed
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold

import crfkit

AS_CRFSUITE = {"scheme": None, "start_end": False}
EWT = "sequence/ud-english-ewt/en_ewt-ud-{}.conllu.gz"
CHINESE = "sequence/ud-chinese-gsd-1.3/zh-ud-{}.conllu.gz"
GAPS = (1e-2, 1e-3, 1e-4)


def ewt(data, part):
    rows = corpora.read(data / EWT.format(part))
    return rows, corpora.column(rows, 0), corpora.column(rows, -1)


def maxent(data):
    """Each side gets ever more iterations, until it is within a gap of the optimum."""
    rows, _, y = ewt(data, "train")
    items = [token for sequence in rows for token in corpora.tutorial_dicts(sequence)]
    y, X = np.concatenate(y), DictVectorizer().fit_transform(items)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)

    def objective(model):
        return log_loss(y, model.predict_proba(X), normalize=False) + (model.coef_**2).sum()

    crfkit.MaxEnt(max_iterations=1).fit(X, y)
    default, model = timed(lambda: crfkit.MaxEnt().fit(X, y))
    optimum = objective(model)
    row("MaxEnt, default tolerance", "", f"{default:.1f} s, objective {optimum:.1f}")

    def seconds(make, first, growth):
        """For each gap, the first fit within it; or, as a bound, one of 40 s that is not."""
        found, iterations = {}, first
        while len(found) < len(GAPS):
            with warnings.catch_warnings(action="ignore"):
                elapsed, fitted = timed(lambda n=int(iterations): make(n).fit(X, y))
            reached = [gap for gap in GAPS if objective(fitted) <= optimum * (1 + gap)]
            found = dict.fromkeys(reached, (elapsed, "")) | found
            if elapsed > 40:
                found = dict.fromkeys(GAPS, (elapsed, ", which the peer had not reached")) | found
            iterations *= growth
        return found

    ours = seconds(lambda n: crfkit.MaxEnt(max_iterations=n), 40, 1.15)
    options = {"alpha": 2, "solver": "sag", "tol": 0, "random_state": 0}
    peer = seconds(lambda n: LogisticRegression(max_iter=n, **options), 5, 1.4)
    for gap in GAPS:
        compare(f"MaxEnt, within {gap:g}{peer[gap][1]}", peer[gap][0], ours[gap][0])


def hmm(data):
    _, words, _ = ewt(data, "train")
    symbols, flat = np.unique(np.concatenate(words), return_inverse=True)
    lengths, rng = list(map(len, words)), np.random.default_rng(0)
    X, joined = np.split(flat, np.cumsum(lengths)[:-1]), (flat[:, None], lengths)
    first = [rng.dirichlet(np.ones(n), m) for n, m in ((49, None), (49, 49), (len(symbols), 49))]

    def theirs(n):
        peer = CategoricalHMM(49, n_iter=n, tol=-np.inf, init_params="", implementation="scaling")
        peer.startprob_, peer.transmat_, peer.emissionprob_ = first
        return peer.fit(*joined)

    def ours(n):
        model = crfkit.HMM(smoothing=0, max_iterations=n, tolerance=0, warm_start=True)
        return model.set_probabilities(*first).fit(X)

    ours(1)
    (peer_seconds, peer), (seconds, model) = timed(lambda: theirs(10)), timed(lambda: ours(10), 3)
    compare("HMM, a Baum-Welch step, from a fit of 10", peer_seconds / 10, seconds / 10)
    row("the log-likelihood then", f"{peer.score(*joined):.1f}", f"{model.score(X):.1f}")
    peer_seconds, (_, states) = timed(lambda: peer.decode(*joined), 3)
    seconds, found = timed(lambda: model.predict(X), 5)
    compare("HMM, Viterbi", peer_seconds, seconds)
    row("the states that agree", "", f"{np.mean(np.concatenate(found) == states):.3%}")


def online(data):
    lines = corpora.template_lines("template")
    parts = [corpora.read(f"{p}.txt") for p in ("train", "test")]
    X, X_test = (
        corpora.as_lists([corpora.crfsuite_dicts(lines, rows) for rows in p]) for p in parts
    )
    y, y_test = (corpora.column(part, -1) for part in parts)
    for algorithm in ("l2sgd", "ap", "pa", "arow"):

        def fit(n, algorithm=algorithm):
            return crfkit.CRF(algorithm=algorithm, max_iterations=n, **AS_CRFSUITE).fit(X, y)

        options = {"variance": 0.01} if algorithm == "arow" else {}
        whole, epochs = timed(
            lambda a=algorithm, o=options: peers.train_crfsuite(
                X, y, "peer", a, max_iterations=20, **o
            )
        )
        fit(1)
        (short, _), (seconds, crf) = timed(lambda: fit(1), 3), timed(lambda: fit(20), 3)
        compare(
            f"{algorithm}, an epoch", np.mean([t for _, t in epochs[1:]]), (seconds - short) / 19
        )
        compare("20 epochs, from lists to a model", whole, seconds)
        tagger = pycrfsuite.Tagger()
        tagger.open("peer")
        predictions = list(map(tagger.tag, X_test)), crf.predict(X_test)
        row("its F1", *(f"{crfkit.evaluate(y_test, found).f1:.2%}" for found in predictions))


def span_f1(model, X, y):
    return crfkit.evaluate(y, list(model.predict(X))).f1


def search(data):
    grid = {"c1": [0.0, 0.03, 0.1, 0.3], "c2": [0.01, 0.03, 0.1, 0.3, 1.0]}
    names = "wnut17train.conll.gz", "emerging.test.annotated"
    parts = [corpora.read(data / "sequence/wnut17" / name) for name in names]
    X, X_test = ([corpora.tutorial_dicts(rows) for rows in part] for part in parts)
    y, y_test = (corpora.column(part, -1) for part in parts)
    options = {"max_iterations": 100, "all_possible_transitions": True}
    folds = KFold(3, shuffle=True, random_state=0)
    peer = GridSearchCV(sklearn_crfsuite.CRF(**options), grid, scoring=span_f1, cv=folds, n_jobs=2)
    crf = crfkit.CRF(**options, **AS_CRFSUITE)
    crf.search(X, y, [0.1], [1])
    seconds, _ = timed(lambda: crf.search(X, y, **grid), 3)
    with warnings.catch_warnings(action="ignore"):
        peer_seconds, _ = timed(lambda: peer.fit(X, y))
    compare("20 points, 3 folds and the refit", peer_seconds, seconds)
    chosen = peer.best_params_.values(), (crf.c1, crf.c2)
    row("the chosen c1, c2", *(", ".join(map(str, pair)) for pair in chosen))
    row(
        "its test F1",
        *(f"{span_f1(model, X_test, y_test):.2%}" for model in (peer.best_estimator_, crf)),
    )


def family_accuracy(data):
    corpus_options = {
        "EWT XPOS": (EWT, "--label-column", "XPOS"),
        "Chinese words": (CHINESE, "--segment"),
    }
    for name, (path, *options) in corpus_options.items():
        files = [data / path.format(part) for part in ("train", "test")]
        for result in json.loads(process("crfkit", "compare", *files, *options, "--json").output):
            costs = f"{result['train_seconds']:.2f} s", f"{result['bytes'] / 1e6:.1f} MB"
            row(f"{name}, `{result['model']}`", f"{result['f1']:.2%}", *costs)
