"""Opening the models of CRF++, Wapiti and CRFsuite, and writing CRFsuite's."""

import gzip
import pickle
import re
import subprocess
import sys

import numpy as np
import peers
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import crfkit
from crfkit import CRF, InputError
from crfkit._native.numbers import parse_numbers
from crfkit._native.strings import Strings
from crfkit.formats.foreign import crfsuite

WORDS = ["a", "Ab", "été", "Émile", "42", "x-1", "猫", "猫舌", "#", "ÉÉ.", "a/b", "_x-1"]
MACROS = [
    *("%x[{},0]", "%X[{},0]", "%x[{},1]", "%x[@{},0]", r'%t[{},0,"^\u"]', r'%t[{},0,"\W"]'),
    *('%m[{},0,"^.?.?"]', '%M[{},0,".$"]', r'%m[{},0,"\a*$"]', r'%t[{},0,"^\p*$"]'),
]


def random_corpus(seed, size=30, words=WORDS):
    rng = np.random.default_rng(seed)
    X = [
        [[str(rng.choice(words)), str(rng.choice(["N", "V"]))] for _ in range(rng.integers(1, 8))]
        for _ in range(size)
    ]
    return X, [rng.choice(["B-X", "I-X", "O"], len(x)).tolist() for x in X]


def read_rows(path):
    return [
        [line.split() for line in x.splitlines()] for x in path.read_text().strip().split("\n\n")
    ]


def ranked_in(path, n):
    """Each sequence's n (score, tags), from lines that end in TAG/number."""
    parts = [part.splitlines() for part in path.read_text().strip().split("\n\n")]
    found = [
        (float(head.split()[-1]), [row.split()[-1].rpartition("/")[0] for row in rows])
        for head, *rows in parts
    ]
    return [found[first : first + n] for first in range(0, len(found), n)]


def through_our_format(model, folder):
    model.save(folder / "ours")
    return pickle.loads(pickle.dumps(crfkit.load(folder / "ours")))


@pytest.mark.parametrize("name", ["model.bin.gz", "model.txt.gz"])
def test_crfpp_sample(public_data, name):
    folder = public_data / "formats/crfpp"
    model, X = crfkit.load(folder / name), read_rows(folder / "input.txt")
    tags, marginals = peers.crfpp_answers((folder / "output.marginals.txt").read_text())
    assert np.concatenate(model.predict(X)).tolist() == tags
    assert np.allclose(np.concatenate(model.predict_proba(X)), marginals, atol=1e-5)
    theirs = ranked_in(folder / "output.nbest3.txt", 3)
    for ours, expected in zip(model.predict_nbest(X, 3), theirs, strict=True):
        assert ours == [(tags, pytest.approx(p, abs=1e-5)) for p, tags in expected]


def test_wapiti_sample(public_data):
    folder = public_data / "formats/wapiti"
    model, X = crfkit.load(folder / "model.txt.gz"), read_rows(folder / "input.txt")
    theirs = ranked_in(folder / "output.nbest3.txt", 3)
    for x, ours, expected in zip(X, model.predict_nbest(X, 3), theirs, strict=True):
        assert [labels for labels, _ in ours] == [tags for _, tags in expected]
        assert crfkit.chain.viterbi(*model.scores(x)).score == pytest.approx(expected[0][0], 1e-6)
    peaks = re.findall(r"/([\d.]+)\s*$", (folder / "output.posterior.txt").read_text(), re.M)
    assert np.allclose(np.concatenate(model.predict_proba(X)).max(1), np.float64(peaks), atol=1e-5)


def test_crfsuite_sample_through_the_command(public_data, run):
    folder = public_data / "formats/crfsuite"
    output = run(["tag", f"{folder}/model.crfsuite.gz", f"{folder}/input.txt", "--marginals"])
    tags, marginals = peers.crfpp_answers(re.sub(r"\t(\S+)(?=\tB-NP/)", r"\t\1/0.0", output))
    text = re.sub(r"@.*\n", "", (folder / "output.marginals.txt").read_text()).replace(":", "/")
    assert tags == peers.crfpp_answers(text)[0]
    assert np.allclose(marginals, peers.crfpp_answers(text)[1], atol=1e-5)


@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.sampled_from("UB"), st.integers(-4, 4), st.integers(0, 1)), max_size=4),
    st.sampled_from(["", " ", "\r", " # not a comment"]),
    st.sampled_from(["", "B\n", "B\nB\nB1\n"]),
    st.integers(0, 99),
)
def test_crfpp_models_give_its_answers(tmp_path, lines, ending, plain, seed):
    template = "".join(f"{k}{r}:%x[{r},{c}]{ending}\n" for k, r, c in [("U", 0, 0), *lines]) + plain
    paths, X = peers.train_crfpp(tmp_path, template, *random_corpus(seed)), random_corpus(100)[0]
    tags, marginals = peers.tag_crfpp(paths[0], X)
    for model in (*map(crfkit.load, paths), through_our_format(crfkit.load(paths[0]), tmp_path)):
        assert np.concatenate(model.predict(X)).tolist() == tags
        assert np.allclose(np.concatenate(model.predict_proba(X)), marginals, atol=1e-5)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from("uUb*"), st.sampled_from(MACROS), st.integers(-6, 6))),
    st.sampled_from(["", "*\n", "b\nu\n"]),
    st.sampled_from(["crf", "memm", "maxent"]),
    st.integers(0, 99),
)
def test_wapiti_models_give_its_tags(tmp_path, lines, plain, kind, seed):
    patterns = "".join(f"{k}{i} ={m.format(r)}\n" for i, (k, m, r) in enumerate(lines))
    patterns += "u:%x[0,0]\n" + plain
    tag = peers.train_wapiti(tmp_path / "m", patterns, *random_corpus(seed), type=kind)
    model, X = through_our_format(crfkit.load(tmp_path / "m"), tmp_path), random_corpus(100)[0]
    best = model.log_probability(X, model.predict(X))  # Rounding may break a tie another way.
    assert np.allclose(model.log_probability(X, list(map(tag, X))), best, atol=1e-5)


def test_a_wapiti_model_without_patterns_takes_attributes(tmp_path):
    X, y = random_corpus(0)
    X = [[[f"u{word}", f"*{tag}", "b"] for word, tag in x] for x in X]
    tag = peers.train_wapiti(tmp_path / "m", None, X, y)
    model = through_our_format(crfkit.load(tmp_path / "m"), tmp_path)
    assert model.predict(X) == list(map(tag, X))


def test_old_wapiti_headers_and_its_me_option(tmp_path):
    body = "#qrk#2\n1:A,\n1:B,\n#qrk#2\n2:ux,\n1:{},\n1=0x1p+0\n2=-0x1.8p-1\n"
    (tmp_path / "old").write_text("#mdl#2\n#rdr#2/0\n8:u%x[0,0],\n1:b,\n" + body.format("b"))
    assert crfkit.load(tmp_path / "old").transition_weights["A", "A"] == -0.75
    (tmp_path / "me").write_text("#mdl#0#2\n#rdr#0/0/1\n" + body.replace("1:{}", "2:uy"))
    assert crfkit.load(tmp_path / "me").state_weights == {("x", "B"): 1, ("y", "A"): -0.75}
    (tmp_path / "both").write_text("#mdl#0#2\n#rdr#1/0/1\n8:u%x[0,0],\n" + body.format("u"))
    with pytest.raises(InputError, match="both: a Wapiti model that has both patterns and --me"):
        crfkit.load(tmp_path / "both")


def test_a_model_of_another_encoding_needs_it_named(tmp_path):
    X, y = random_corpus(1, words=["猫", "猫舌", "犬", "a"])
    paths = peers.train_crfpp(tmp_path, "U:%x[0,0]\nB\n", X, y, "euc-jp")
    patterns = 'u:%x[0,0]\nu1:%m[0,0,".$"]\nb\n'
    tag = peers.train_wapiti(tmp_path / "wapiti", patterns, X, y, encoding="euc-jp")
    expected = [peers.tag_crfpp(paths[0], X, "euc-jp")[0]] * 2 + [
        np.hstack([*map(tag, X)]).tolist()
    ]
    for path, tags in zip([*paths, tmp_path / "wapiti"], expected, strict=True):
        with pytest.raises(InputError, match="--encoding"):
            crfkit.load(path)
        model = through_our_format(crfkit.load(path, encoding="euc-jp"), tmp_path)
        assert np.concatenate(model.predict(X)).tolist() == tags


@pytest.fixture(scope="module")
def dicts(ingredients):
    X, y, X_test, _ = ingredients
    return list(map(peers.word_dicts, X)), y, list(map(peers.word_dicts, X_test))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("foreign"), random_corpus(0, 12)
    paths = [*peers.train_crfpp(folder, "U:%x[0,0]\nU1:%x[-1,1]\nB\nB1:%x[0,1]\n", X, y)]
    peers.train_crfsuite(folder / "crfsuite", X, y)
    (folder / "wapiti").write_text(
        '#mdl#2#4\n#rdr#2/0/0\n1:*,\n15:u:%m[0,0,"^.?"],\n#qrk#2\n1:A,\n1:B,\n#qrk#2\n1:*,\n3:u:a,\n'
        "1=0x1p+0\n2=-0x1.8p-1\n5=0x1.2p+1\n6=0x1.4p+2\n"
    )
    return [*paths, folder / "crfsuite", folder / "wapiti"]


def test_crfsuite_files_are_written_byte_for_byte(dicts, tmp_path):
    for X, y in dicts[:2], ([[[]]], [["A"]]), ([[["k" * n for n in range(40)], []]], [["A", "é"]]):
        peers.train_crfsuite(tmp_path / "m", X, y)
        data = (tmp_path / "m").read_bytes()
        model = crfsuite.read(data, "utf-8")
        assert (
            crfsuite.write(model.labels, model.attributes, model.states, model.transitions) == data
        )


@pytest.mark.parametrize(
    "options",
    [
        "--scheme none --no-start-end --c1 0.1",
        "",
        "--model maxent",
        "--algorithm ap --forbid 'B-FOOD B-AMOUNT'",
    ],
)
def test_python_crfsuite_agrees_with_a_converted_model(run, ingredients, options):
    run(f"train train.txt -o m {options}")
    run("convert m -o m.crfsuite")
    model, tagger = crfkit.load("m"), peers.open_tagger("m.crfsuite")
    for x in ingredients[2]:
        assert tagger.tag(model.attributes(x)) == model.predict([x])[0]
        expected = model.predict_proba([x])[0]
        assert np.allclose(peers.marginals_of(tagger, model.attributes(x)), expected, atol=1e-4)


def test_the_ends_need_attributes_that_mark_them(run, dicts):
    X, y, X_test = dicts
    crf = CRF().fit(X, y)
    crf.save("usual")
    run("convert usual -o out --to crfsuite")
    assert list(map(peers.open_tagger("out").tag, X_test)) == crf.predict(X_test)

    rows = [np.random.default_rng(0).normal(size=(len(x), 3)) for x in X]
    model = CRF().fit(rows, y).tagger_
    model.save("bare")
    with pytest.raises(InputError, match="Name with --first"):
        run("convert bare -o out.crfsuite")
    run("convert bare -o out.crfsuite --first ^ --last $")
    x = model.attributes(rows[0])
    x[0]["^"] = x[-1]["$"] = 1
    found = peers.marginals_of(peers.open_tagger("out.crfsuite"), x)
    assert np.allclose(found, model.predict_proba(rows[:1])[0], atol=1e-5)


@pytest.mark.parametrize("name", ["v2-memm", "v2-hmm", "v2-graph", "v1-dense", "v2-functions"])
def test_what_crfsuite_cannot_express_is_refused(run, name, models):
    for path in ROOT / f"tests/models/{name}.crf", models[0]:
        with pytest.raises(InputError, match="cannot express"):
            run(f"convert {path} -o out.crfsuite")


def test_foreign_models_go_through_every_command(run, models, tmp_path):
    X, y = random_corpus(3)
    files = {"columns": peers.column_text(X, y)}
    expected = run(f"tag {models[0]} columns", **files)
    run(f"convert {models[1]} -o ours")
    assert run("tag ours columns") == expected
    assert "U:" in run(f"inspect {models[0]} columns")
    run(f"train columns --update {models[0]} -o more")
    assert crfkit.load("more").scheme is None
    assert crfkit.load("more").score(X, y) > crfkit.load(models[0]).score(X, y)


def test_columns_that_the_template_does_not_read(run, tmp_path):
    X, y = random_corpus(4)
    path = peers.train_crfpp(tmp_path, "U:%x[0,0]\nB\n", X, y)[0]
    expected = peers.tag_crfpp(path, X)[0]
    assert [line.split()[-1] for line in run("tag crfpp train").splitlines() if line] == expected
    assert (
        np.hstack(crfkit.load(path).predict([[[*row, "x"] for row in x] for x in X])).tolist()
        == expected
    )
    run("train train --warm-start crfpp -o more")
    assert "accuracy" in run("eval more train")
    assert CRF(warm_start=path).fit(X, y).score(X, y) > 0.4


def test_text_models_as_people_save_them(models, tmp_path):
    for path in models[1], models[3]:
        data, expected = path.read_bytes(), crfkit.load(path).to_bytes()
        windows = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
        for variant in (
            windows,
            windows.rstrip(),
            data.rstrip(),
            data + b"\n\n",
            gzip.compress(data),
        ):
            (tmp_path / "m").write_bytes(variant)
            assert crfkit.load(tmp_path / "m").to_bytes() == expected


def test_every_truncation_is_refused(models, tmp_path):
    for path in models:
        data = path.read_bytes()
        for size in {*range(0, len(data) - 1, 97), *range(len(data) - 30, len(data) - 1)}:
            (tmp_path / "m").write_bytes(data[:size])
            with pytest.raises(InputError):
                crfkit.load(tmp_path / "m")


def test_a_changed_name_in_a_crfsuite_model_is_noticed(models, tmp_path):
    (tmp_path / "m").write_bytes(models[2].read_bytes().replace(b"Ab\0", b"Ac\0"))
    with pytest.raises(InputError, match="its hash differs"):
        crfkit.load(tmp_path / "m")


def test_a_gzip_bomb_is_refused(tmp_path):
    (tmp_path / "m").write_bytes(gzip.compress(b"#mdl#" + bytes(10**7)) * 50)
    with pytest.raises(InputError, match="gunzip"):
        crfkit.load(tmp_path / "m")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_fuzzed_files_are_refused_or_work(models):
    ours = [ROOT / f"tests/models/{name}.crf" for name in ("v1-template", "v3-wapiti", "v2-hmm")]
    command = [sys.executable, ROOT / "tests/fuzz.py", "300", *models, *ours]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@given(st.floats(-1e30, 1e30), st.sampled_from([repr, float.hex, "{:.16f}".format, "{:+E}".format]))
def test_numbers_are_read_as_python_reads_them(number, spell):
    text = spell(number)
    expected = float.fromhex(text) if spell is float.hex else float(text)
    assert parse_numbers(Strings.from_list([text]))[0] == pytest.approx(expected, 1e-13, 1e-280)


def test_what_is_no_number_gives_nan():
    texts = [
        "",
        "-",
        ".",
        "0x",
        "1e",
        "1.2.3",
        "nan",
        "inf",
        "1 ",
        "1,5",
        "x1",
        "1f",
        "0x1g",
        "9" * 400,
    ]
    assert np.isnan(parse_numbers(Strings.from_list(texts))).all()
