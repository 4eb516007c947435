"""The measured parts of the docs: each job's table, and from those the chart and the README's."""

import platform
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE, CHART, README = ROOT / "docs/benchmarks.md", ROOT / "docs/speed.svg", ROOT / "README.md"

# The work, the peer, and the job and first cell of the row that measures it.
HEADLINES = [
    (
        "train a tagger, file to model",
        "CRFsuite",
        "tagging.file_to_model",
        "file to model, default",
    ),
    ("the same, 7.4 million weights", "CRF++", "tagging.all_pairs", "all pairs"),
    ("tag a large file", "CRF++", "tagging.tagging_files", "tagging 2,"),
    ("tag feature dicts", "CRFsuite", "tagging.python_features", "tagging dicts in bulk"),
    ("a step of Baum-Welch", "hmmlearn", "family.hmm", "HMM, a Baum-Welch"),
    ("exact marginals of a graph", "pyAgrum", "graphs.exact_marginals", "Segmentation_12"),
    ("a layer's loss and backward", "pytorch-crf", "layer.layer_speed", "loss, (32, 128, 9)"),
    ("its decoding", "pytorch-crf", "layer.layer_speed", "decode, (32, 128, 9)"),
    ("refine 500 x 375, 21 classes", "pydensecrf", "dense.dense_speed", "500 x 375"),
    ("ConvCRF with backward", "unfold", "image_layers.conv_speed", "500 x 375, threads: 2, with"),
]


def _table(name):
    """Its groups are the comment with the table's head, and the rows. A caption may follow."""
    return re.compile(rf"(<!-- {re.escape(name)} -->\n\|.*\n\|.*\n)((?:\|.*\n)*)(?:\n<sub>.*\n)?")


def _cells(line):
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def _replace(path, name, rows, caption=""):
    text = path.read_text("utf-8")
    found = _table(name).search(text)
    width = len(_cells(found[1].splitlines()[1]))
    body = "".join(f"{row}{' |' * (width - len(_cells(row)))}\n" for row in rows)
    path.write_text(text.replace(found[0], found[1] + body + caption), "utf-8")


def _machine():
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    import crfkit

    features = get_host_cpu_features()
    vectors = [name for name in ("avx512f", "avx2", "neon") if features.get(name)][:1]
    versions = f"Python {platform.python_version()}", f"crfkit {crfkit.__version__}"
    return ", ".join([get_host_cpu_name(), *vectors, *versions])


def jobs():
    return re.findall(r"<!-- (\w+\.\w+) -->", PAGE.read_text("utf-8"))


def replace_rows(job, rows):
    _replace(PAGE, job, rows, f"\n<sub>`{job}` on {_machine()}</sub>\n")


def headlines():
    """(work, peer, the peer's figure, crfkit's, their ratio), as the tables have them."""
    text = PAGE.read_text("utf-8")
    for work, peer, job, start in HEADLINES:
        rows = map(_cells, _table(job).search(text)[2].splitlines())
        yield work, peer, *next(cells[1:4] for cells in rows if cells[0].startswith(start))


def write_headlines():
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    found = list(headlines())
    rows = [f"| {work} | {peer}, {' | '.join(figures)} |" for work, peer, *figures in found]
    _replace(README, "headlines", rows)

    ratios = [line[-1] for line in found]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "crfkit"}):
        figure = Figure(figsize=(8, 0.36 * len(found) + 0.6), layout="constrained")
        axes = figure.subplots()
        names = [f"{work} ({peer})" for work, peer, *_ in found]
        bars = axes.barh(names, [float(ratio[:-1]) for ratio in ratios], 0.6, color="#2a6fb0")
        axes.bar_label(bars, ratios, padding=3)
        axes.set_xlabel("times as fast as the peer, on two cores")
        axes.invert_yaxis()
        axes.margins(x=0.1, y=0.02)
        axes.tick_params(left=False)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})
