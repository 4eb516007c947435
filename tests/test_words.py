"""Word segmentation."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import crfkit
from crfkit import HMM, MEMM, InputError, Segmenter
from crfkit.formats.words import words_of

LINES = ["我们 喜欢 学习 中文", "他们 喜欢 音乐", "我 在 图书馆 学习", "他 喜欢 图书馆"]


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter().fit(LINES)


@pytest.mark.parametrize("model", [None, MEMM(), HMM()])
def test_raw_text_goes_in_and_words_come_out(model, tmp_path):
    trained = Segmenter(model).fit([line.split() for line in LINES], X_dev=LINES)
    trained.save(tmp_path / "m")
    for segmenter in trained, crfkit.load(tmp_path / "m"):
        assert segmenter.predict(["他们喜欢图书馆", ""]) == [["他们", "喜欢", "图书馆"], []]
        assert segmenter.score(LINES) == 1


@given(st.text(st.sampled_from("我们喜欢图书馆ab1。 \t\n\u3000")))
def test_no_character_is_lost_and_white_space_ends_a_word(segmenter, text):
    words = iter(segmenter.segment(text))
    for piece in text.split():
        while piece:
            word = next(words)
            assert piece.startswith(word)
            piece = piece.removeprefix(word)
    assert not list(words)


def test_an_accent_or_a_joined_emoji_stays_whole():
    pieces = ["e\u0301", "👩\u200d🔬", "我"]
    assert Segmenter().fit(["a b c d"]).segment("".join(pieces)) == pieces


def test_spaces_in_the_gold_lines_do_not_help(segmenter):
    assert segmenter.score(["喜 欢"]) == 0


def test_ill_formed_labels_give_the_words_that_are_scored():
    assert words_of(list("abcde"), list("BBMSE")) == ["a", "bc", "d", "e"]


def test_an_explanation_obeys_spaces(segmenter):
    assert [crfkit.explain(segmenter, text).label for text in ("我们", "我 们")] == ["B", "S"]


def test_bad_input(segmenter):
    with pytest.raises(InputError, match="no line has two words"):
        Segmenter().fit(["我们喜欢学习"])
    with pytest.raises(InputError, match="sequence 1: expected a string"):
        segmenter.predict(["我", 3])
    with pytest.raises(InputError, match="must be a list"):
        segmenter.predict("我们")


def test_files_serve_as_lines_do(segmenter, tmp_path):
    (path := tmp_path / "spaced.txt").write_text("\n".join(LINES), "utf-8")
    assert Segmenter().fit(path).model_.state_weights_ == segmenter.model_.state_weights_
    assert segmenter.evaluate(crfkit.Files(path)) == segmenter.evaluate(LINES)
    assert str(segmenter.evaluate(path)).splitlines()[1].split()[:2] == ["overall", "100.00%"]
