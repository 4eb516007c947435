"""Training from iterators and many files, past a memory budget, and from a checkpoint."""

import errno
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import crfkit
from crfkit import CRF, MEMM, InputError
from crfkit._native.hashing import lookup3
from crfkit._native.store import Store
from crfkit._native.strings import Strings
from crfkit.features import scorer
from crfkit.models import checkpoint, shards

TRAIN = ROOT / "examples/ingredients/train.txt"
pytestmark = pytest.mark.usefixtures("small_parts")


def assert_same(ours, theirs, X):
    assert (ours.n_weights_, ours.scheme_) == (theirs.n_weights_, theirs.scheme_)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert np.allclose(ours.objectives_, theirs.objectives_, rtol=1e-4)
    assert np.allclose(*(np.concatenate(m.predict_proba(X)) for m in (ours, theirs)), atol=2e-3)


def tokens_of(kind, X):
    rng = np.random.default_rng(0)
    if kind == "dicts":
        return list(map(peers.word_dicts, X))
    if kind == "vectors":  # Each part meets them in another order.
        return [
            [{"w": w, "ab"[s % 2]: rng.normal(size=2 + s % 2)} for w in x] for s, x in enumerate(X)
        ]
    if kind == "sparse":
        return [sparse.random(len(x), 30, 0.2, "csr", random_state=s) for s, x in enumerate(X)]
    return [rng.normal(size=(len(x), 3)) for x in X] if kind == "dense" else X


@settings(max_examples=30)
@given(
    st.sampled_from(["words", "edges", "dicts", "vectors", "sparse", "dense"]),
    st.sampled_from([CRF, MEMM]),
    st.fixed_dictionaries(
        {},
        optional={
            "min_count": st.just(3),
            "all_possible_states": st.just(True),
            "buckets": st.just(50),
            "n_jobs": st.sampled_from([1, 3]),
            "memory": st.sampled_from([0, 20_000]),
            "forbidden_transitions": st.just([("B-FOOD", "B-AMOUNT")]),
        },
    ),
    st.booleans(),
)
def test_a_stream_gives_the_model_that_lists_do(ingredients, kind, model, options, is_partial):
    X, y = tokens_of(kind, ingredients[0]), ingredients[1]
    if is_partial and model is CRF:
        y = [[None, *labels[1:]] if s % 25 == 9 else labels for s, labels in enumerate(y)]
    template = "U:%x[0,0]\nB\nB1:%s[0,0,1]\n" if kind == "edges" else None
    options |= {"template": template, "max_iterations": 4}
    weights = np.arange(len(y)) % 3
    streamed = model(**options).fit(iter(X), iter(y), iter(weights))
    assert_same(streamed, model(**options).fit(X, y, weights), X[:9])


def test_labels_that_come_late_decide_the_scheme_and_are_repaired():
    y = [["O", "O"]] * 200 + [["B-A", "E-A"], ["S-A", "O"]] * 100 + [["B-Z", "O"]]
    X = [[label.lower() for label in labels] for labels in y]
    crf = CRF().fit(zip(X, y, strict=True))
    assert crf.scheme_ == "BIOES"
    assert "S-Z" in crf.classes_
    assert crf.objective_ == pytest.approx(CRF().fit(X, y).objective_, 1e-4)


def test_a_stream_is_not_held_as_python_objects():
    class Token(dict):
        alive = most = 0

        def __del__(self):
            Token.alive -= 1

    def pairs():
        for index in range(2000):
            Token.alive += 1
            Token.most = max(Token.most, Token.alive)
            yield [Token(w=str(index % 7))], [index % 2]

    CRF(max_iterations=1).fit(pairs())
    assert Token.most < 300


@pytest.mark.parametrize("algorithm", ["l2sgd", "ap", "arow"])
def test_online_trainers_learn_from_a_stream(ingredients, algorithm):
    X, y, *test = ingredients
    streamed = CRF(algorithm=algorithm, memory=0).fit(zip(X, y, strict=True))
    assert streamed.score(*test) > CRF(algorithm=algorithm).fit(X, y).score(*test) - 0.04


def test_many_files_are_one_corpus(run, ingredients):
    parts = TRAIN.read_text().split("\n\n")
    Path("a b").write_text("\n\n".join(parts[:20]))
    Path("empty").write_text("\n")
    Path("c.gz").write_bytes(gzip.compress("\r\n\r\n".join(parts[20:]).encode()))
    whole = CRF(max_iterations=5).fit(*ingredients[:2])
    assert_same(CRF(max_iterations=5).fit(["empty", "a b", Path("c.gz")]), whole, ingredients[2])
    for options in "--memory 0", "--model hmm", "--search --c2 1 --c1 0":
        run(f"train 'a b' empty c.gz -o many {options}")
        run(f"train train.txt -o one {options}")
        assert run("tag many test.txt") == run("tag one test.txt")
    run("tag one 'a b' c.gz -o tagged")
    assert gzip.decompress(Path("tagged/c.gz").read_bytes()).decode() == run("tag one c.gz")
    with pytest.raises(InputError, match="overwrite an input"):
        run("tag one 'a b' c.gz -o .")
    files = crfkit.Files("train.txt", label_column=0, columns=[1])
    assert "cups" in CRF(max_iterations=1, scheme=None).fit(files).classes_


def test_faults_deep_in_a_corpus_have_their_place(run):
    good, record = TRAIN.read_text() + "\n", json.dumps({"tokens": ["a"], "labels": ["O"]}) + "\n"
    line = 3 * good.count("\n") + 2
    for message, command, text in (
        (f"bad:{line}: expected 2 columns", "train.txt bad", good * 3 + "a\tO\nb\n\n" + good),
        (f"bad:{line}: no legal", "train.txt bad --forbid 'Z Z'", good * 3 + "a\tZ\nb\tZ\n"),
        (
            f"bad:{line}: no legal",
            "train.txt bad --forbid 'Z Z' --search",
            good * 3 + "a\tZ\nb\tZ\n",
        ),
        ("bad:501: token 0", "bad", record * 500 + record.replace('"a"', "{}")),
        ("bad: this reads as jsonl", "train.txt bad", record),
        ("bad:1: found 3 columns", "train.txt bad", "a b c\n"),
        ("bad:1: found 3 columns", "train.txt bad --label-column 1", "a b c\n"),
        ("bad: the output would overwrite an input", "bad --checkpoint bad", good),
        ("must be an ordinary file", "bad --checkpoint /dev/null", good),
    ):
        with pytest.raises(InputError, match=message):
            run(f"train {command} -o m", bad=text)
    with pytest.raises(InputError, match="sequence 300, token 1"):
        CRF().fit(iter([([{"a": 1}], ["A"])] * 300 + [([{}, {"a": np.nan}], ["A", "A"])]))
    with pytest.raises(InputError, match="sequence 1: the labels end"):
        CRF().fit(iter([["a"], ["b"]]), iter([["A"]]))
    with pytest.raises(InputError, match="pairs"):
        CRF().fit([["a", "b", "c"]])


def test_hashing_bounds_the_model(ingredients, tmp_path):
    X, y, *test = ingredients
    CRF(buckets=700).fit(X, y).save(tmp_path / "m")
    model = crfkit.load(tmp_path / "m")
    assert {int(name) for name, _ in model.state_weights} <= set(range(700))
    assert model.score(*test) > 0.8
    # Saved models depend on this hash, which is also CRFsuite's.
    assert lookup3(Strings.from_list(["", "w[0]=Confidence"])).tolist() == [2343125323, 1686011895]


@given(st.integers(1, 40))
@settings(max_examples=6)
def test_any_number_of_threads_gives_the_same_gradient(ingredients, monkeypatch, n_jobs):
    monkeypatch.setattr(scorer, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(shards, "_SHORTEST_SPAN", 50)
    fits = [CRF(max_iterations=3, n_jobs=n).fit(*ingredients[:2]) for n in (1, n_jobs, n_jobs)]
    assert_same(fits[0], fits[1], ingredients[2])
    assert fits[1].tagger_.to_bytes() == fits[2].tagger_.to_bytes()


def test_the_store_keeps_to_its_budget_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = Store(10_000)
    first, second = store.keep([np.arange(1000), np.arange(1000)])
    assert [array.base.base is None for array in (first, second)] == [True, False]
    assert (second == first).all()
    assert not list(tmp_path.iterdir())
    del first
    assert store.keep(np.arange(1000)).base.base is None


class Killed(BaseException):
    pass


def kill_after(monkeypatch, n_saves, error=Killed):
    original, count = checkpoint.write_container, iter(range(n_saves))

    def write(stream, *contents):
        if next(count, None) is None:
            stream.write(b"half")
            raise error
        original(stream, *contents)

    monkeypatch.setattr(checkpoint, "write_container", write)
    return lambda: monkeypatch.setattr(checkpoint, "write_container", original)


@pytest.mark.parametrize("with_dev", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"c1": 0.1}, *({"algorithm": name} for name in ("l2sgd", "ap", "pa", "arow"))]
)
def test_resuming_ends_at_the_same_model(ingredients, tmp_path, monkeypatch, options, with_dev):
    X, y, *test = ingredients
    saving = {"checkpoint": tmp_path / "c", "checkpoint_seconds": 0, "resume": True}

    def fit(**more):
        crf = CRF(**options).fit(iter(X), iter(y), None, *test * with_dev, **more)
        return crf.tagger_.to_bytes()

    for n_saves in 1, 12:
        mend = kill_after(monkeypatch, n_saves)
        with pytest.raises(Killed):
            fit(**saving)
        mend()
    assert fit(**saving) == fit()
    assert not list(tmp_path.iterdir())


def test_resuming_refuses_another_dev_set(ingredients, tmp_path, monkeypatch):
    X, y, *dev = ingredients
    saving = {"checkpoint": tmp_path / "c", "checkpoint_seconds": 0, "resume": True}
    kill_after(monkeypatch, 2)
    with pytest.raises(Killed):
        CRF().fit(X, y, None, *dev, **saving)
    for other in [], [X[:20], y[:20]], [[tokens[::-1] for tokens in dev[0]], dev[1]]:
        with pytest.raises(InputError, match="another run"):
            CRF().fit(X, y, None, *other, **saving)


@pytest.mark.parametrize("kind", ["arrays", "dicts", "nested"])
def test_a_generator_may_reuse_what_it_yields(kind):
    X = np.random.default_rng(0).normal(size=(30, 4, 2))
    y = (X[..., 0] > 0).astype(int)

    def pairs(reuses):
        for index in range(len(X)):
            if not (reuses and index):
                rows, labels, dicts = np.empty((4, 2)), np.empty(4, int), [{} for _ in range(4)]
            rows[:], labels[:] = X[index], y[index]
            for token, row in zip(dicts, rows, strict=True):
                (token.setdefault("n", {}) if kind == "nested" else token)["x"] = float(row[0])
            yield rows if kind == "arrays" else dicts, labels

    assert CRF().fit(pairs(True)).tagger_.to_bytes() == CRF().fit(pairs(False)).tagger_.to_bytes()


def test_a_full_disk_leaves_the_last_checkpoint(run, monkeypatch):
    mend = kill_after(monkeypatch, 5, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError, match=r"m\.checkpoint"):
        run("train train.txt -o m --checkpoint-seconds 0")
    mend()
    for other in "train.txt --c2 2", "test.txt":
        with pytest.raises(InputError, match="checkpoint of another run"):
            run(f"train {other} -o m --resume")
    run("train train.txt -o m --resume")
    run("train train.txt -o unbroken")
    assert Path("m").read_bytes() == Path("unbroken").read_bytes()
    with pytest.raises(InputError, match="not a checkpoint"):
        run("train train.txt -o m --checkpoint unbroken")


@pytest.mark.skipif(sys.platform != "linux", reason="it uses ulimit and SIGKILL")
def test_the_command_after_a_kill_and_on_a_full_disk(tmp_path):
    command = [
        sys.executable,
        "-m",
        "crfkit",
        "train",
        str(TRAIN),
        "--c2",
        "0.001",
        "--tolerance",
        "0",
    ]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}, "text": True}
    subprocess.run([*command, "-o", "unbroken"], check=True, **options)
    with subprocess.Popen(
        [*command, "-o", "m", "--checkpoint-seconds", "0", "--memory", "0"], **options
    ) as job:
        while not (tmp_path / "m.checkpoint").exists() and job.poll() is None:
            time.sleep(0.001)
        job.kill()
    assert not (tmp_path / "m").exists()
    limited = [
        "bash",
        "-c",
        'ulimit -f 100; exec "$@"',
        "-",
        *command,
        "-o",
        "m",
        "--resume",
        "--memory",
        "0",
    ]
    failed = subprocess.run(limited, capture_output=True, **options)
    assert f"{tmp_path}: File too large, for temporary data" in failed.stderr
    assert (
        "Resuming"
        in subprocess.run([*command, "-o", "m", "--resume"], capture_output=True, **options).stderr
    )
    assert (tmp_path / "m").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "unbroken"]
