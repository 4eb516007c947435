import gzip

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfkit import CRF, InputError
from crfkit._native.strings import Strings, StringTable
from crfkit.features import single
from crfkit.features.encoder import Encoder
from crfkit.features.sequences import as_sequences
from crfkit.features.template import parse_template


def attributes(template, X, then=None):
    """The state attributes of each token of X, or of `then` after training on X."""
    sequences = as_sequences("X", X)
    encoder = Encoder.for_training(sequences, template)
    encoder.count(sequences)
    features = encoder.encode_all(sequences, grow=True)
    if then:
        features = encoder.encode_all(as_sequences("X", then), grow=False)
    names = np.array([*encoder.attributes.strings.tolist(), None], object)
    return names[features.states.ids].reshape(features.offsets[-1], -1).tolist()


cells = st.text("ab/é中\0 ", max_size=3) | st.text("ab", min_size=7, max_size=40)
macros = st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 1)), min_size=1, max_size=20)


@given(
    st.lists(macros, min_size=1, max_size=4),
    st.lists(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), min_size=1, max_size=4),
)
def test_integer_expansion_spells_what_crfpp_would(line_macros, X):
    lines = [(f"U{i}:", line) for i, line in enumerate(line_macros)]
    text = "\n".join(p + "/".join(f"%x[{r},{c}]" for r, c in line) for p, line in lines)
    assert attributes(text, X) == [row for x in X for row in naive.expand_template(lines, x)]


@given(st.lists(st.lists(st.text(max_size=20), max_size=200), max_size=4))
def test_the_string_table_numbers_as_a_dict_does(batches):
    table, expected = StringTable(1, 1), {}
    for batch in batches:
        strings = Strings.from_list(batch)
        assert table.find(strings).tolist() == [expected.get(text, -1) for text in batch]
        assert table.add(strings).tolist() == [expected.setdefault(t, len(expected)) for t in batch]
    assert table.strings.tolist() == list(expected)


@pytest.mark.parametrize(
    ("macro", "word", "expected"),
    [
        ("%X[ 0, 0]", "ÉCOLE", "école"),
        ('%t[0,0,"^\\u"]', "École", "true"),
        ('%T[0,0,"^\\u*$"]', "NATo", "false"),
        ('%t[0,0,".\\p."]', "a-b", "true"),
        ('%t[0,0,"^\\D*$"]', "a1", "false"),
        ('%t[0,0,"a+[b]"]', "a+[b]", "true"),
        ('%t[0,0,"\\""]', 'a"', "true"),
        ('%m[0,0,"^.?.?"]', "Über", "Üb"),
        ('%M[0,0,".?.?.?$"]', "RUNNING", "ing"),
        ('%m[0,0,"\\d\\d*"]', "a123", "1"),
        ('%m[0,0,"\\d"]', "abc", ""),
        ('%m[0,0," #"] # a comment', "a #", " #"),
        ("%p[0,0,2]", "Word", "Wo"),
        ("%S[0,0,9]", "Word", "word"),
        ("%c[0,0]", "McCoy's-42", "AaAa'a-0"),
        ("%c[0,0]", "三个🙂", "nhs"),
    ],
)
def test_commands(macro, word, expected):
    assert attributes(f"U:{macro}", [[word]]) == [[f"U:{expected}"]]


def test_absolute_rows():
    assert attributes("U:%x[@1,0]%x[@-1,0]%x[@3,0]", [["a", "b"]]) == [["U:ab_B+1"]] * 2


def test_a_training_token_does_not_count_itself():
    X = [["once", "Twice", "twice"]]
    assert attributes("U:%f[0,0]\nU:%F[0,0]", X) == [["U:0", "U:0"], *[["U:0", "U:1-2"]] * 2]
    assert attributes("U:%F[0,0]", X, then=[["new", "ONCE"]]) == [["U:0"], ["U:1-2"]]


def test_a_template_file_from_windows(tmp_path):
    path = tmp_path / "100% template"
    path.write_bytes(b"\xef\xbb\xbf# comment\r\n\r\n U0:%x[0,0] \r\nB\r\n")
    assert attributes(str(path), [["a"]]) == attributes(path, [["a"]]) == [["U0:a"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("U:%x[0,0]\nX:%x[0,0]", "t:2: a template line starts"),
        ("U:%x[0]", "t:1: cannot read the macro"),
        ("U:%x[0,-1]", "t:1: cannot read the macro"),
        ("U:%q[0,0]", "t:1: cannot read the macro"),
        ("U:%t[0,0]", "t:1: cannot read the macro"),
        ('U:%x[0,0,"a"]', "t:1: cannot read the macro"),
        ('U:%t[0,0,"*a"]', "t:1: .* repeats nothing"),
        ("U:%x[5000,0]", "t:1: .* at most 1000 rows"),
        ("# nothing\nB", "t: no line reads the input"),
    ],
)
def test_a_bad_template_names_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_template(text, "t")


def test_the_tools_own_templates_parse(public_data):
    paths = [
        *public_data.glob("formats/*/*/*.template"),
        *public_data.glob("formats/*/patterns/*.txt"),
    ]
    assert len(paths) == 8
    assert all(parse_template(path.read_text()).state_lines for path in paths)


def test_attributes_are_those_in_wapitis_own_model(public_data):
    folder = public_data / "formats/wapiti"
    sentences = (folder / "train.txt").read_text().strip().split("\n\n")
    X = [[line.split()[:2] for line in sentence.splitlines()] for sentence in sentences]
    ours = {name[1:] for row in attributes(folder / "patterns/chpattern.txt", X) for name in row}
    dump = gzip.decompress((folder / "model.dump.txt.gz").read_bytes()).decode()
    theirs = {line.split("\t")[0][1:] for line in dump.splitlines() if line and "_x" not in line}
    assert len(theirs) > 1000
    assert theirs <= ours


@pytest.mark.parametrize(
    "template", ["default", "U:%x[-2,0]/%x[@-1,1]\nU:%x[@2,0]\nB", "U:%S[3,0,2]\nU:%x[0,1]\nB"]
)
def test_one_sequence_is_tagged_as_many_are(template, ingredients, monkeypatch):
    monkeypatch.setattr(single, "_MOST_REMEMBERED", 100)
    X, y, X_test, _ = ingredients
    X, X_test = ([[[word, word[0]] for word in x] for x in part] for part in (X, X_test))
    tagger = CRF(template=template).fit(X, y).tagger_
    for x in X_test:
        emissions = tagger.emissions(as_sequences("X", [x, []]))
        assert np.array_equal(tagger._single.tag(x)[0][:, : len(tagger.labels)], emissions)
    odd = [
        [],
        [("é", "")],
        [["a", "b", "label"]],
        [[b"a", "b"]],
        [["a" * 300_000, "b"]],
        X[0] * 200,
    ]
    for x in [*X_test, *odd]:
        assert tagger.predict([x]) == tagger.predict([x, x])[:1]
    for x in [
        ["a"],
        [["a", "b"], ["a", "b", "c"]],
        [list("abcd")],
        [{"a": "b"}],
        [["\ud800", "b"]],
        [[]],
    ]:
        with pytest.raises(InputError):
            tagger.predict([x])
