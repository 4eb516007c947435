"""Reports, explanations and comparisons."""

from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix
from test_feature_functions import FUNCTIONS, LABELS, WEIGHTS

import crfkit
from crfkit import CRF, HMM, MEMM, InputError, MaxEnt

MODELS = [CRF(), MEMM(), HMM(), CRF(template="U:%x[0,0]\nB:%x[0,0]\nB")]


@pytest.mark.parametrize("model", MODELS)
def test_the_reasons_are_the_margin_between_two_labellings(model, ingredients):
    model.fit(*ingredients[:2])
    for x in ingredients[2][:5]:
        for token in range(len(x)):
            found = crfkit.explain(model, x, token)
            fixed = [[found.rival if i == token else None for i in range(len(x))]]
            paths = model.predict([x]) + model.predict([x], fixed)
            best, other = model.log_probability([x, x], paths)
            assert found.label == paths[0][token]
            assert found.margin == pytest.approx(best - other, abs=1e-3)
            assert sum(r.difference for r in found.reasons) == pytest.approx(found.margin, abs=1e-3)
            if np.sum(np.array(paths[0]) != paths[1]) == 1:  # Then the features explain it all.
                assert "(other tokens)" not in [reason.name for reason in found.reasons]


def test_feature_functions_are_reasons_by_name():
    model = CRF(feature_functions=FUNCTIONS).set_weights(WEIGHTS, labels=LABELS)
    found = crfkit.explain(model, ["Time", "flies", "fast"], 1)
    assert found.reasons == [("verb_after_noun()", 2, 0), ("noun_length()", 0, 1.25)]
    assert "closes_with_verb  -0.500" in str(crfkit.inspect(model))


def test_the_report_has_the_top_features_and_the_confusion_matrix(ingredients):
    X, y, X_test, y_test = ingredients
    crf = CRF().fit(X, y)
    for label, pairs in crf.top_features(3).items():
        mine = [w for (_, owner), w in crf.state_weights_.items() if owner == label]
        assert [weight for _, weight in pairs] == sorted(mine, reverse=True)[:3]
        assert all(crf.state_weights_[name, label] == weight for name, weight in pairs)
    report = crfkit.inspect(crf, X_test, y_test)
    flat = map(np.concatenate, (y_test, crf.predict(X_test)))
    assert (report.confusion == confusion_matrix(*flat, labels=report.labels)).all()
    for heading in "Features", "Transitions", "Training", "Confusion", "Mistakes":
        assert f"<h2>{heading}</h2>" in report._repr_html_()


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", [CRF, HMM])
def test_users_text_stays_text(kind, tmp_path):
    word, label = "<script>alert(1)</script>\x1b[2J", '"><img src=x onerror=y>'
    X, y = [[word, "b"], ["b", word]], [[label, "O"], ["O", label]]
    report = crfkit.inspect(kind().fit(X, y), X, y[::-1], top=50)
    report.save(tmp_path / "page.html")
    page = Elements((tmp_path / "page.html").read_text("utf-8"))
    assert not page.names & {"script", "img", "src", "href", "onerror"}
    assert label in page.text
    assert "<script>alert(1)</script>\\x1b" in page.text
    assert "\x1b" not in str(report)


def test_a_classifier_is_inspected_by_item():
    X, y = [{"fur": 1}, {"wings": 1}, {"fur": 1, "wings": 0.2}], ["cat", "bird", "bird"]
    model = MaxEnt(c2=0.1).fit(X * 2 + X[:1] * 3, y * 2 + y[:1] * 3)
    assert crfkit.explain(model, X[1]).reasons[0].name == "wings"
    assert crfkit.inspect(model, X, y).confusion.sum() == 3
    with pytest.raises(InputError, match="rival"):
        crfkit.explain(model, X[1], rival="dog")


def test_a_comparison_has_each_models_own_scores(ingredients):
    X, y, *test = ingredients
    found = {row.model: row for row in crfkit.compare(*ingredients, c2=0.5).results}
    for name, model in {"hmm": HMM(), "memm": MEMM(c2=0.5), "crf": CRF(c2=0.5)}.items():
        assert found[name].f1 == model.fit(X, y).evaluate(*test).f1
    assert found["maxent"].f1 < found["crf"].f1
    cut = len(X) * 4 // 5
    (held_out,) = crfkit.compare(X, y, models=["crf"]).results
    assert held_out.accuracy == CRF().fit(X[:cut], y[:cut]).score(X[cut:], y[cut:])
    vectors = [[[len(word) / 3, 1] for word in words] for words in X]
    assert "The HMM cannot read" in str(crfkit.compare(vectors, y))
