"""CRFsuite's data format."""

import json
from pathlib import Path

import numpy as np
import peers
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crfkit
from crfkit import InputError
from crfkit.compat.pycrfsuite import ItemSequence
from crfkit.formats.blocks import Reading
from crfkit.formats.corpus import read_corpus

NAMES = st.text("ab:\\=é #@", min_size=1).filter(lambda name: name == name.strip())


def escaped(name):
    return name.replace("\\", "\\\\").replace(":", "\\:")


def as_text(X, y):
    def line(token, label):
        fields = (escaped(name) + f":{value!r}" * (value != 1) for name, value in token.items())
        return "\t".join([escaped(label), *fields]) + "\n"

    return "".join("".join(map(line, x, labels)) + "\n" for x, labels in zip(X, y, strict=True))


def read(folder, text, format="crfsuite"):
    (folder / "f").write_bytes(text.encode())
    block = read_corpus(folder / "f", format)
    tokens, labels, *_ = block.select(Reading(), None, True)
    return block, tokens, labels.take(slice(None)).tolist()


@pytest.fixture
def corpus(ingredients):
    return [ItemSequence(peers.word_dicts(x)).items() for x in ingredients[0]], ingredients[1]


@given(
    st.lists(
        st.tuples(NAMES, st.dictionaries(NAMES, st.sampled_from([1, 0, -2.5, 2**-20]))), min_size=1
    )
)
def test_names_and_values_come_back(tmp_path, rows):
    labels, x = map(list, zip(*rows, strict=True))
    _, tokens, found = read(tmp_path, as_text([x], [labels]))
    assert (tokens.dicts(), found) == (x, labels)


def test_the_file_as_people_save_it(tmp_path):
    text = "\ufeff\r\nA\t\ta\\b\tc: \r\n \r\n\r\n@weight:2\r\n:\tchar= \r\nB:x\td:+.5\t\r\nC"
    block, tokens, labels = read(tmp_path, text)
    assert tokens.dicts() == [{"a\\b": 1, "c": 1}, {"char= ": 1}, {"d": 0.5}, {}]
    assert (labels, block.offsets.tolist()) == (["A", ":", "B:x", "C"], [0, 1, 4])
    assert block.weights.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A\turl=http://x", r"f:3: expected a number .* not '//x'"),
        ("A\tx:nan", "f:3: expected a number"),
        ("A\tx:1e99", "f:3: expected a number"),
        ("@weight:heavy", "f:3: expected a number"),
        ("\tx", "f:3: this line has no label"),
    ],
)
def test_faults_name_their_line(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"A\tx\n\n{line}\nB\ty\n")


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("O\tw=a\tp=N\nO\tw=b\tp=N\n", "crfsuite"),
        ("A\tcap:1\tnoun:0\nB\tcap:0\tnoun:0\nC\tcap:1\tnoun:1\n", "crfsuite"),
        ("O\tf:1\nO\tf:2\n", "crfsuite"),
        ("".join("O" + f"\tw{n}" * (1 + n % 5) + "\n" for n in range(20)), "crfsuite"),
        ("dog\tNumber=Sing\ndogs\tNumber=Plur\ncats\tNumber=Plur\n", "columns"),
        ("1\tdog\tNumber=Sing\n1\tdogs\tNumber=Plur\n", "columns"),
        ("a\t12:30\tO\na\t12:45\tO\n", "columns"),
    ],
)
def test_the_format_is_told_from_columns(tmp_path, text, format):
    assert read(tmp_path, text, None)[0].format == format


def test_a_file_that_could_be_either_needs_its_format(tmp_path):
    with pytest.raises(InputError, match="first or last"):
        read(tmp_path, "O\tw=a\tp=N\tupper\nO\tw=b\tp=N\tlower\n", None)


def test_training_from_the_file_is_training_from_python(run, corpus):
    X, y = corpus
    run("train data -o m --dev data --patience 999", data=as_text(X, y))
    run("train data -o m")
    expected = crfkit.CRF().fit(X, y)
    assert np.allclose(
        crfkit.load("m").predict_proba(X)[0], expected.predict_proba(X)[0], atol=1e-4
    )
    lines = [line.rpartition("\t") for line in run("tag m data").splitlines()]
    assert "\n".join(line[0] for line in lines) + "\n" == Path("data").read_text()
    assert [line[2] for line in lines if line[2]] == np.concatenate(expected.predict(X)).tolist()
    assert json.loads(run("eval m data --json"))["accuracy"] == expected.score(X, y)
    assert "rank=2" in run("tag m data --nbest 2 --marginals")
    assert "w:" in run("inspect m data --explain 1:1")
    assert "confidence" in run("tag m data --entities")
    assert "HMM cannot read" in run("compare data")


def test_a_weight_counts_as_repeats(run):
    run("train a -o a.crf --format crfsuite", a="@weight:3\nA\tx\n\nB\tx\n")
    run("train b -o b.crf --format crfsuite", b="A\tx\n\n" * 3 + "B\tx\n")
    a, b = (crfkit.load(name).predict_proba([[["x"]]])[0] for name in ("a.crf", "b.crf"))
    assert np.allclose(a, b, atol=1e-3)


def test_a_model_of_attributes_reads_any_such_file_but_not_columns(run, corpus):
    peers.train_crfsuite("m", *corpus)
    assert run("tag m one", one="\tw\\:cups\n") == "\tw\\:cups\tB-UNIT\n"
    with pytest.raises(InputError, match="reads attributes, not columns"):
        run("tag m test.txt")
    for options in "--model hmm", "--template default":
        with pytest.raises(InputError, match=r"attributes|neither"):
            run(f"train data -o out {options}", data=as_text(*corpus))
