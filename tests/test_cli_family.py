"""The commands for the other models, constraints, segmentation and inspection."""

import json
import subprocess
import sys

import pytest

import crfkit
from crfkit import InputError


def last_column(text):
    return [line.split()[-1] for line in text.splitlines() if line]


@pytest.mark.parametrize("kind", ["maxent", "hmm", "memm", "crf"])
def test_every_model_goes_through_every_command(run, kind, tmp_path):
    run(f"train train.txt -o m --model {kind}")
    scores = json.loads(run("eval m test.txt --json"))
    (compared,) = json.loads(run(f"compare train.txt test.txt --models {kind} --json"))
    assert compared["f1"] == scores["f1"] > 0.6
    assert "rank=2" in run("tag m new.txt --nbest 2 --marginals")
    assert f"Accuracy {scores['accuracy']:.2%}" in run("inspect m test.txt")
    assert "[cups]" in run("inspect m x --explain 1:1", x="a\n\n2\ncups\n")
    run("inspect m test.txt --html page.html")
    assert "<h2>Confusion</h2>" in (tmp_path / "page.html").read_text("utf-8")


def test_tagging_keeps_to_given_labels_and_lists_entities(run):
    run("train train.txt -o m")
    tagged = run("tag m x --partial", x="2\t_\ncups\tO|B-FOOD\nsalt\tO\n")
    assert last_column(tagged)[::2] == ["B-AMOUNT", "O"]
    assert last_column(tagged)[1] in ("O", "B-FOOD")
    record = {"tokens": ["2", "cups"], "labels": [None, ["O"]]}
    assert json.loads(run("tag m x --partial", x=json.dumps(record)))["predicted"][1] == "O"
    with pytest.raises(InputError, match="x:2: no legal path"):
        run("tag m x --partial", x="2\tO\ncups\tI-FOOD\n")
    entities = json.loads(run("tag m x --entities", x="2\ncups\nbrown\nsugar\n"))["entities"]
    expected = crfkit.load("m").predict_entities([["2", "cups", "brown", "sugar"]])[0][-1]
    assert entities[-1] == pytest.approx({**expected._asdict(), "text": "brown sugar"}, abs=1e-6)


def test_training_options_agree_with_python(run):
    X, y = [["a", "b", "c"], ["b", "c"]], [["P", None, {"P", "Q"}], ["Q", "R"]]
    run(
        "train x -o m --partial --forbid 'R P' --pin 'START Q 2'", x="a P\nb _\nc P|Q\n\nb Q\nc R\n"
    )
    crf = crfkit.CRF(forbidden_transitions=[("R", "P")], pinned_transitions={("START", "Q"): 2})
    assert crfkit.load("m").predict_marginals(X) == crf.fit(X, y).predict_marginals(X)
    run("train x -o m --update m --algorithm pa", x="d S\nb Q\n")
    crf.set_params(algorithm="pa").partial_fit([["d", "b"]], [["S", "Q"]])
    assert crfkit.load("m").predict_marginals(X) == crf.predict_marginals(X)


def test_a_continued_model_reads_the_columns_that_it_was_trained_on(run):
    run("train x -o m --label-column 0 --model memm", x="P a\nQ b\n")
    run("train x -o m2 --warm-start m", x="P a\nR c\n")
    assert (crfkit.load("m2").kind, crfkit.load("m2").labels) == ("memm", ["P", "Q", "R"])


def test_a_search_keeps_the_best_penalty(run, ingredients):
    run("train train.txt -o m --search --c1 0 --c2 1000 --c2 0.1")
    assert crfkit.load("m").state_weights == crfkit.CRF(c2=0.1).fit(*ingredients[:2]).state_weights_


def test_baum_welch_reads_words_alone(run, ingredients):
    run("train train.txt -o m --model hmm --states 3")
    expected = crfkit.HMM(3).fit(ingredients[0])
    assert crfkit.load("m").log_likelihood(ingredients[2]).sum() == expected.score(ingredients[2])
    run("train new.txt -o m2 --warm-start m --unlabelled")
    assert set(last_column(run("tag m2 new.txt"))) <= set("012")
    run("train new.txt new.txt -o m3 --model hmm --states 3")
    assert set(last_column(run("tag m3 test.txt"))) <= set("012")


def test_baum_welch_goes_on_from_several_columns(run):
    run("train x -o m --model hmm", x="a p A\nb q B\n\nb q B\na p A\n")
    run("train y -o m2 --warm-start m --unlabelled", y="a p\nb q\nb q\n")
    assert last_column(run("tag m2 y")) == ["A", "B", "B"]


def test_segmentation_from_text_or_conllu(run, tmp_path):
    lines = ["我们 喜欢 学习", "他 喜欢 图书馆"]
    conllu = "".join(
        "".join(f"{i}\t{word}" + "\t_" * 8 + "\n" for i, word in enumerate(line.split(), 1)) + "\n"
        for line in lines
    )
    run("train x -o m --segment", x="\ufeff" + "\r\n".join(lines).replace(" ", "\u3000 "))
    run("train x -o m2 --segment", x=conllu)
    assert (tmp_path / "m").read_bytes() == (tmp_path / "m2").read_bytes()
    assert run("tag m raw", raw="他喜欢学习\n\n图书 馆\n").splitlines()[:2] == ["他 喜欢 学习", ""]
    assert run("tag m raw").endswith(" 馆\n")
    assert json.loads(run("eval m x --json"))["f1"] == 1
    assert crfkit.load("m").segment("他喜欢学习") == ["他", "喜欢", "学习"]
    assert "crf" in run("compare x x --segment")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model hmm --c2 3", "--c2 is an option of --model crf, memm, maxent"),
        ("--model maxent --scheme BIO", "--scheme is an option of"),
        ("--algorithm ap --c2 3", "--c2 is an option of --algorithm lbfgs, l2sgd"),
        ("--algorithm adam", "must be one of"),
        ("--forbid O", "--forbid takes 'FROM TO'"),
        ("--forbid 'B-AMOUNT B-UNIT'", r"train.txt:\d+: no legal path"),
        ("--folds 5", "--search"),
        ("--model hmm --unlabelled", "needs n_states"),
    ],
)
def test_options_that_cannot_apply_are_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(f"train train.txt -o m {options}")


def test_an_update_from_another_format_keeps_the_columns(run):
    run("train x -o m --label-column 0", x="P a\nQ b\n")
    run("train j -o m --update m", j='{"tokens": ["c"], "labels": ["Q"]}')
    assert json.loads(run("eval m x --json"))["accuracy"] == 1


def test_output_that_lacks_the_input_cannot_replace_it(run):
    run("train train.txt -o m --model hmm")
    with pytest.raises(InputError, match="overwrite an input"):
        run("tag m test.txt --entities -o test.txt")


def test_json_labels_may_be_numbers_or_partial(run):
    record = {"tokens": ["a", "b", "c"], "labels": [1, "_", 2]}
    run("train j -o m --partial --forbid '1 1'", j=json.dumps(record))
    assert crfkit.load("m").labels == [1, 2]
    assert (1, 1) not in crfkit.load("m").transition_weights


@pytest.mark.parametrize("columns", ["", "--columns 1"])
def test_states_are_learned_from_a_file_of_any_width(run, columns):
    run(f"train x -o m --model hmm --states 2 {columns}", x="a N 0\nb V 1\n")
    assert json.loads(run("eval m x --json"))["tokens"] == 2


def test_a_comparison_weighs_sequences(run):
    weighted = "@weight:9\nA\tw=a\tbias\n\n" + "B\tw=a\tbias\n\n" * 3
    options = "--format crfsuite --models crf,maxent --json"
    results = json.loads(run(f"compare x y {options}", x=weighted, y="A\tw=a\tbias\n"))
    assert [result["accuracy"] for result in results] == [1, 1]


def test_commands_start_without_the_trainers():
    code = "import sys, crfkit.cli.commands; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"crfkit.models.training", "crfkit.models.examples", "crfkit.views"} & set(modules)


@pytest.mark.parametrize(
    "options",
    [
        "--patience 5",
        "--model hmm --tolerance 0.1",
        "--model hmm --states 2 --scheme BIO",
    ],
)
def test_an_option_that_does_nothing_is_named(run, options, caplog):
    run(f"train train.txt -o m {options}")
    assert f"{options.split()[-2]} does nothing" in caplog.text
