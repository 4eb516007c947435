"""UAI files and `crfkit infer`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import crfkit
from crfkit import InputError
from crfkit.cli.commands import app

MODEL = "BAYES\n2\n2 3\n2\n1 0\n2 0 1\n\n2\n0.4 0.6\n\n6\n0.5 0.5 0\n0.1 0.2 0.7\n"


@pytest.fixture
def infer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def infer(options="", model=MODEL, evidence=None):
        (tmp_path / "m.uai").write_bytes(model.encode())
        if evidence is not None:
            (tmp_path / "e").write_text(evidence)
            options += " --evidence e"
        result = CliRunner().invoke(app, f"infer m.uai {options}", catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return infer


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        "\ufeff" + MODEL.replace("\n", "\r\n"),
        " ".join(MODEL.lower().split()),
        "# A note\n" + MODEL,
    ],
)
def test_each_task_has_its_format(infer, model):
    assert infer("", model) == "MAR\n2 2 0.4 0.6 3 0.26 0.32 0.42\n"
    assert infer("--task MAP", model) == "MAP\n2 1 2\n"
    assert float(infer("--task PR", model).split()[1]) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("evidence", ["1 1 1", "1\n1 1\n", "1\n1 1 1\n", "1 1 1 1", "1\n1\n1 1\n"])
def test_evidence_has_two_layouts(infer, evidence):
    assert infer(evidence=evidence) == "MAR\n2 2 0.625 0.375 3 0 1 0\n"
    assert float(infer("--task PR", evidence=evidence).split()[1]) == pytest.approx(np.log10(0.32))


@pytest.mark.parametrize(
    ("evidence", "answer"),
    [
        ("", "2 1 2"),
        ("0", "2 1 2"),
        ("1\n0\n", "2 1 2"),
        ("2\n0 1\n1 1\n", "2 1 1"),
        ("2\n0\n1 1 1\n", "2\n2 1 2\n2 0 1"),  # The same numbers as the one before.
    ],
)
def test_lines_decide_where_both_layouts_fit(infer, evidence, answer):
    assert infer("--task MAP", evidence=evidence) == f"MAP\n{answer}\n"


@pytest.mark.parametrize(
    ("model", "evidence", "message"),
    [
        (
            MODEL.replace("\n6\n", "\n5\n"),
            None,
            "m.uai:11: the table of factor 1 must have 6 entries",
        ),
        (
            MODEL.replace("2 0 1", "2 0 2"),
            None,
            "m.uai:6: a variable of factor 1 must be from 0 to 1",
        ),
        (MODEL.replace("2 0 1", "2 0 0"), None, "same variable twice"),
        (MODEL.replace("0.7", "-0.7"), None, "m.uai:13: .* has '-0.7'"),
        (MODEL.replace("0.4", "0,4"), None, "m.uai:9: .* has '0,4'"),
        (MODEL[:-4], None, "ends early"),
        (MODEL + "1", None, "m.uai:14: .* goes on"),
        ("MARKOV 2000000000 2 2", None, "ends early"),
        ("MARKOV 1 2 2000000000 1 0", None, "too short"),
        ("MARKOV 2 2000000 2000000 1 2 0 1 4000000000000 1", None, "ends early"),
        ("MARKOV 1 2000000000 0", None, "limits"),
        ("", None, "ends early"),
        ("hello", None, "MARKOV or BAYES"),
        (MODEL, "2 0 0 1 2", "e: the evidence is impossible"),
        (MODEL, "1 1 3", "e:1: the state of variable 1 must be from 0 to 2"),
        (MODEL, "1 2 0", "an observed variable must be"),
        (MODEL, "2 0 0 0 1", "two states"),
        (MODEL, "3 0 0", "ends early"),
        (MODEL, "2 0 0", "ends early"),
    ],
)
def test_bad_files_are_explained(infer, model, evidence, message):
    with pytest.raises(InputError, match=message):
        infer("", model, evidence)


def test_an_approximate_answer_says_so(infer, caplog):
    assert infer("--memory 0 --task MAP") == "MAP\n2 1 2\n"
    infer("--method bp --max-iterations 1")
    assert "Approximate: bp did not converge" in caplog.text
    with pytest.raises(InputError, match="width of about 1"):
        infer("--method exact --memory 0")


def test_the_published_solutions(public_data):
    for path in sorted((public_data / "graphs/uai").glob("*.uai")):
        model, (evidence,) = crfkit.read_uai(path, f"{path}.evid")
        found = crfkit.graph.marginals(model, evidence)
        assert found.exact
        ours = [x for v, size in enumerate(model.variables.sizes) for x in (size, *found[v])]
        theirs = path.with_suffix(".uai.MAR").read_text().split()[2:]
        assert_allclose(ours, np.array(theirs, float), rtol=0, atol=1e-6)
        if (printed := path.with_suffix(".uai.PR")).exists():
            assert f"{found.log_partition / np.log(10):.6g}" == printed.read_text().split()[1]
