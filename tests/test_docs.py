"""The documentation's examples, each page's in order."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md"]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        else:
            assert subprocess.run(["bash", "-euo", "pipefail", "-c", code]).returncode == 0


def anchors(page):
    headings = re.findall(r"^#+ (.*)", EXAMPLE.sub("", page.read_text()), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    text = EXAMPLE.sub("", page.read_text())
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_reference_is_current():
    script = runpy.run_path(ROOT / "docs/make_reference.py")
    assert script["PAGE"].read_text("utf-8") == script["reference"](), "run `make docs`"
