"""The commands, each in a process of its own."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from conftest import ROOT

import crfkit

COMMAND = [sys.executable, "-m", "crfkit"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    shutil.copytree(ROOT / "examples/ingredients", folder, dirs_exist_ok=True)
    subprocess.run([*COMMAND, "train", "train.txt", "-o", "m.crf"], cwd=folder, check=True)
    return folder


@pytest.fixture
def run(folder):
    def run(arguments, stdin="", fails=False):
        done = subprocess.run(
            COMMAND + arguments.split(), cwd=folder, input=stdin.encode(), capture_output=True
        )
        assert bool(done.returncode) == fails, done.stderr.decode()
        assert b"leaked" not in done.stderr
        return (done.stderr if fails else done.stdout).decode()

    return run


def test_the_commands_agree_with_python(run, folder, ingredients):
    X, y, X_test, y_test = ingredients
    expected = crfkit.CRF().fit(X, y)
    assert crfkit.load(folder / "m.crf").predict_nbest(X_test) == expected.predict_nbest(X_test)
    assert (
        json.loads(run("eval m.crf test.txt --json")) == expected.evaluate(X_test, y_test).as_dict()
    )
    assert f"accuracy {expected.score(X_test, y_test):.2%}" in run("eval m.crf test.txt")
    expected.save(folder / "python.crf")
    assert run("tag python.crf test.txt") == run("tag m.crf test.txt")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("2\r\ncups\r\n\r\n\r\nsalt", "2\tB-AMOUNT\ncups\tB-UNIT\n\n\nsalt\tB-FOOD\n"),
        ("2 O \ncups O\n", "2 O B-AMOUNT\ncups O B-UNIT\n"),
        ("-DOCSTART-\tO\n\nsalt\tO\n", "-DOCSTART-\tO\tO\n\nsalt\tO\tB-FOOD\n"),
        ("", ""),
        ("\n\n", "\n\n"),
    ],
)
def test_tag_adds_a_last_column(run, given, expected):
    assert run("tag m.crf", given) == expected


def test_marginals_and_nbest_in_columns(run, folder):
    model = crfkit.load(folder / "m.crf")
    word, label, *cells = run("tag m.crf --marginals", "salt\n").split()
    found = {name: float(p) for name, p in (cell.split("/") for cell in cells)}
    assert (word, label) == ("salt", "B-FOOD")
    assert found == pytest.approx(model.predict_marginals([["salt"]])[0][0], abs=1e-6)

    X = [["salt"], ["2", "eggs"]]
    expected = [
        f"# rank={rank} probability={p:.6g}\n" + "".join(map("{}\t{}\n".format, x, labels))
        for x, ranked in zip(X, model.predict_nbest(X, n=7), strict=True)
        for rank, (labels, p) in enumerate(ranked, 1)
    ]
    assert run("tag m.crf --nbest 7", "salt\n\n2\neggs\n") == "\n".join(expected)


def test_conllu_is_filled_in_place(run, folder):
    def sentence(first, second):
        return (
            "# text = ab\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n"
            f"1\ta\tx\tU\t{first}\t_\t0\troot\t_\t_\n"
            f"2\tb\tx\tU\t{second}\t_\t1\tdep\t_\tSpaceAfter=No\n\n"
        )

    (folder / "ud.conllu").write_text(sentence("DT", "NN") * 3)
    run("train ud.conllu -o ud.crf --label-column XPOS")
    assert run("tag ud.crf", sentence("_", "_")) == sentence("DT", "NN")
    assert "SpaceAfter=No|Marginals=DT/0.0" in run("tag ud.crf --marginals", sentence("_", "_"))
    assert run("tag ud.crf", "a\nb\n") == "a\tDT\nb\tNN\n"
    assert json.loads(run("eval ud.crf ud.conllu --json"))["accuracy"] == 1


@pytest.mark.parametrize("tokens", [["a", "é"], [["a", "x"], ["b", "y"]], [{"a": 1}, {"b": -1}]])
def test_json_lines_keep_their_other_keys(run, tokens):
    record = {"id": 7, "tokens": tokens, "tags": [0, 1]}
    run("train - -o json.crf --label-column tags", json.dumps(record))
    tagged = json.loads(run("tag json.crf --nbest 4 --marginals", json.dumps(record)))
    assert sum(option["probability"] for option in tagged.pop("nbest")) == pytest.approx(1)
    assert tagged.pop("marginals")[0]["0"] > 0.5
    assert tagged == {**record, "predicted": [0, 1]}


def test_a_label_in_the_first_column_is_never_read_as_a_feature(run):
    run("train - -o first.crf --label-column 0", "A x\n\nB y\n")
    assert run("tag first.crf", "B x\n") == "B x A\n"
    assert run("tag first.crf", "y\n") == "y\tB\n"


def test_each_column_option_leaves_the_other_as_in_training(run):
    rows = "same x A junk\n\nsame y B junk\n"
    run("train - -o chosen.crf --columns 1 --label-column 2", rows)
    tagged = run("tag chosen.crf", rows)
    for options, given in (("--columns 1", rows), ("--label-column 2", tagged)):
        assert json.loads(run(f"eval chosen.crf - --json {options}", given))["accuracy"] == 1
    assert run("tag chosen.crf", "same y junk\n") == "same y junk B\n"


def test_tokens_with_spaces(run):
    run("train - -o spaced.crf", "sea\tA\n\nsea salt\tB\n\nsalt\tA\n\n" * 3)
    assert run("tag spaced.crf", "sea salt\tO\n") == "sea salt\tO\tB\n"
    assert run("tag spaced.crf --format tsv", "sea salt\n") == "sea salt\tB\n"


def test_outputs(run, folder):
    expected = run("tag m.crf new.txt -o -")
    run("tag m.crf new.txt -o out.gz")
    assert gzip.decompress((folder / "out.gz").read_bytes()).decode() == expected
    (folder / "log").write_text("old\n")
    with (folder / "log").open("a") as log:
        subprocess.run(
            [*COMMAND, "tag", "m.crf", "new.txt", "-o", "/dev/stdout"], cwd=folder, stdout=log
        )
    assert (folder / "log").read_text() == "old\n" + expected


def test_tag_answers_before_its_input_ends(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "tag", "m.crf"], cwd=folder, **pipes) as process:
        for _ in range(2):
            process.stdin.write(b"salt\n\n")
            process.stdin.flush()
            assert process.stdout.read(13) == b"salt\tB-FOOD\n\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("train - -o kept", "a X\nb X\nc\n", "standard input:3: expected 2 columns"),
        ("train missing -o kept", "", "missing: No such file"),
        ("train train.txt -o kept --template test.txt", "", "test.txt:1: a template line"),
        ("train train.txt -o kept --c2 nan", "", "c2 must be"),
        ("train train.txt -o kept --encoding klingon", "", "not a known text encoding"),
        ("train train.txt -o kept --dev -", "a b X\n", "standard input:1: found 3 columns"),
        ("train train.txt -o train.txt", "", "would overwrite an input"),
        ("train train.txt -o missing/m.crf", "", "cannot write here"),
        ("train - -o kept", '\n{"tokens": [{"a": NaN}], "labels": ["X"]}', "input:2: token 0: "),
        ("tag train.txt new.txt -o kept", "", "train.txt: this is not a crfkit model"),
        ("tag m.crf -o kept", "a X\nb X\nc\n", "standard input:3: expected 2 columns"),
        ("eval m.crf new.txt", "", "new.txt:1: found 1 column: training had 2"),
        ("eval m.crf -", "salt B-FOOD B-FOOD\n", "--label-column names another"),
        ("tag m.crf", "two large eggs\n", "expected one token a line"),
        ("train - -o kept", '\n{"tokens": ["a"], "labels": []}', "input:2: 1 token but 0 labels"),
        ("train train.txt -o kept/model", "", "cannot write here"),
    ],
)
def test_bad_input_is_one_line_and_leaves_the_output(run, folder, arguments, stdin, message):
    (folder / "kept").write_text("old")
    lines = [
        line for line in run(arguments, stdin, fails=True).splitlines() if "Compil" not in line
    ]
    assert len(lines) == 1
    assert message in lines[0]
    assert (folder / "kept").read_text() == "old"
    assert not list(folder.glob(".crfkit-*"))


def test_ctrl_c_leaves_nothing_behind(folder):
    (folder / "kept").write_text("old")
    os.mkfifo(folder / "pipe")
    process = subprocess.Popen(
        [*COMMAND, "tag", "m.crf", "pipe", "-o", "kept"], cwd=folder, stderr=subprocess.PIPE
    )
    with (folder / "pipe").open("w"):  # This returns once the command is reading.
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1] == b"crfkit: interrupted\n"
    assert process.returncode == 130
    assert (folder / "kept").read_text() == "old"
    assert not list(folder.glob(".crfkit-*"))


def test_the_first_run_says_that_it_compiles_and_the_second_does_not(folder, tmp_path):
    def errors():
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        command = [*COMMAND, "tag", "m.crf", "new.txt"]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True).stderr

    assert errors().count(b"Compiling") == 1
    assert errors() == b""
    for index in tmp_path.rglob("*viterbi*.nbi"):
        index.write_bytes(b"")
    assert errors().count(b"\n") == 1
    assert errors() == b""


def test_a_bilstm_crf_trains_tags_and_scores_as_in_python(run, folder, ingredients):
    X, y, X_test, y_test = ingredients
    (folder / "vectors.txt").write_text("cups 1 2\nflour 3 4\n")
    options = "--epochs 3 --hidden-size 16 --seed 7 --vectors vectors.txt --dev test.txt"
    run(f"train train.txt -o net.crf --model bilstm-crf {options}")
    expected = crfkit.nn.BiLSTMTagger(3, folder / "vectors.txt", hidden_size=16, random_state=7)
    expected.fit(X, y, X_dev=X_test, y_dev=y_test)
    assert (
        json.loads(run("eval net.crf test.txt --json"))
        == expected.evaluate(X_test, y_test).as_dict()
    )
    tagged = run("tag net.crf", stdin="\n".join(X_test[0]))
    assert tagged.split()[1::2] == expected.predict(X_test[:1])[0]


def test_an_option_of_the_other_model_is_refused(run):
    assert "--epochs is an option of --model bilstm-crf" in run(
        "train train.txt -o x --epochs 3", fails=True
    )
    assert "--c2 is an option of --model crf" in run(
        "train train.txt -o x --model bilstm-crf --c2 1", fails=True
    )


def test_without_pytorch_the_extra_is_named(folder):
    script = "import sys; sys.modules['torch'] = None; from crfkit.cli import main; main()"
    command = [sys.executable, "-c", script, "train", "train.txt", "-o", "x", "--model"]
    done = subprocess.run([*command, "bilstm-crf"], cwd=folder, capture_output=True, text=True)
    assert done.stderr == "crfkit: crfkit.nn: this needs torch: pip install 'crfkit[torch]'\n"
    assert subprocess.run([*command, "crf"], cwd=folder).returncode == 0
