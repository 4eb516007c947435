import itertools

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfkit import CRF, InputError, evaluate

EXAMPLES = {
    "BIO": ["B-X I-X O B-Y", "B-Y I-Y B-Y"],
    "IOB1": ["I-X I-X B-X O I-Y", "I-Y I-X"],
    "BIOES": ["B-X I-X E-X O", "S-Y B-Y E-Y S-X"],
    "BILOU": ["B-X I-X L-X O", "U-Y B-Y L-Y U-X"],
    "BMES": ["B M E S", "S B E"],
}


def fit(lines, **settings):
    y = [line.split() for line in lines]
    return CRF(**settings).fit(y, y)


def write(spans, length, scheme):
    """The one proper way to write these spans."""
    labels = ["O"] * length
    first, middle, last, only = {
        "BIO": "BIIB",
        "IOB1": "IIII",
        "BIOES": "BIES",
        "BILOU": "BILU",
    }.get(scheme, "BMES")
    for kind, start, end in sorted(spans, key=lambda span: span[1]):
        tags = [only] if start == end else [first, *middle * (end - start - 1), last]
        if scheme == "IOB1" and start and labels[start - 1][2:] == kind:
            tags[0] = "B"
        labels[start : end + 1] = [f"{tag}-{kind}".rstrip("-") for tag in tags]
    return labels


@pytest.mark.parametrize("scheme", EXAMPLES)
def test_exactly_the_well_formed_labellings_have_probability(scheme):
    crf = fit(EXAMPLES[scheme])
    assert crf.scheme_ == scheme
    labels = crf.classes_.tolist()
    legal = [
        list(path)
        for path in itertools.product(labels, repeat=3)
        if list(path) == write(naive.conlleval_spans(path), 3, scheme)
    ]
    for x in itertools.islice(itertools.product(labels, repeat=3), 0, None, 7):
        ranked = crf.predict_nbest([x], n=1000)[0]
        assert sorted(path for path, _ in ranked) == sorted(legal)
        assert sum(p for _, p in ranked) == pytest.approx(1, abs=1e-5)
        assert crf.predict([x])[0] in legal
        for t, row in enumerate(crf.predict_marginals([x])[0]):
            assert {label for label in row if row[label] > 0} == {path[t] for path in legal}


def test_stray_starts_are_read_as_conlleval_reads_them_and_counted(caplog):
    crf = fit(["B-X I-X O B-X", "O I-Y I-Y", "B-X I-Y"], c2=0.01)
    assert crf.scheme_ == "BIO"
    assert "BIO scheme: 2." in caplog.text
    assert crf.predict([["O", "I-Y", "I-Y"]]) == [["O", "B-Y", "I-Y"]]


@pytest.mark.parametrize(
    ("lines", "scheme"),
    [
        (["NOUN VERB"], None),
        (["B M M B"], None),
        (["E E B S B B"], None),
        (["I O I I"], None),
        (["B I O B"], "BIO"),
        (["B I E S"], "BIOES"),
        (["B-X M-X E-X O S-X"], "BMES"),
        (["B_X I_X O"], "BIO"),
        (["I-X I-X O I-Y"], "IOB1"),
        (["[CLS] B-X I-X O"], "BIO"),
        (["B-X piece I-X O"], None),
        (["[CLS] B-X I-X O"] * 30 + ["[CLS] I-X"], "BIO"),
        (["B-X I-X O B-X"] * 30 + ["B-X E-X"], "BIO"),
        (["U-turn U-turn L-turn O"], None),
        (["S_1 S_2 M_1"], None),
        (["B_1 B_2 I_1 I_2"], None),
    ],
)
def test_inference(lines, scheme):
    assert fit(lines).scheme_ == scheme


def test_a_label_from_another_scheme_is_repaired_and_dropped():
    assert fit(["B-X I-X O B-X"] * 9 + ["B-X E-X"]).classes_.tolist() == ["B-X", "I-X", "O"]


def test_the_scheme_can_be_named_or_turned_off():
    assert fit(["I-X O I-X"], scheme="iob2").predict([["I-X"]]) == [["B-X"]]
    assert fit(["B-X I-X", "O I-X"], scheme=None, c2=0.01).predict([["O", "I-X"]]) == [["O", "I-X"]]
    with pytest.raises(InputError, match="'S-X' does not belong to the scheme BIO"):
        fit(["S-X O"], scheme="BIO")


def test_one_token_has_a_label_even_if_no_training_span_was_that_short():
    assert fit(["B E B M E"]).predict([["B"]]) == [["S"]]


tags = st.sampled_from(["O", *(f"{tag}-{kind}" for tag in "BIES" for kind in ("X", "Y-Z"))])


@given(st.lists(st.lists(st.tuples(tags, tags), max_size=8), max_size=5))
def test_span_counts_are_conllevals(pairs):
    y_true, y_pred = ([[pair[side] for pair in sequence] for sequence in pairs] for side in (0, 1))
    gold, found = (
        {(s, *span) for s, labels in enumerate(y) for span in naive.conlleval_spans(labels)}
        for y in (y_true, y_pred)
    )
    result = evaluate(y_true, y_pred)
    assert result.overall == (len(gold), len(found), len(gold & found))
    assert set(result.per_type) == {span[1] for span in gold | found}
    for kind, counts in result.per_type.items():
        assert counts == tuple(
            sum(s[1] == kind for s in spans) for spans in (gold, found, gold & found)
        )


def test_labels_without_spans_are_scored_by_token():
    assert evaluate([["B_cell", "T_cell"]], [["B_cell", "NK"]]).f1 == 0.5
    result = evaluate([["N", "N", "V", "N"]], [["N", "V", "V", "N"]])
    assert result.accuracy == result.precision == result.recall == result.f1 == 0.75
    assert np.allclose(
        [result.per_type["V"].precision, result.per_type["N"].recall], [1 / 2, 2 / 3]
    )


def test_confidences_do_not_depend_on_how_sequences_are_grouped(ingredients, monkeypatch):
    X, y, X_test, _ = ingredients
    crf = CRF(template="U:%x[0,0]\nB:%s[0,0,1]").fit(X, y)
    X_test = [[], X_test[0][:1], *X_test, []]
    expected = crf.predict_entities(X_test)
    monkeypatch.setattr("crfkit.models.entities._RUN_CELLS", 1)
    assert crf.predict_entities(X_test) == expected
