"""The options of the commands for images. `cli/refining.py`, loaded on use, carries them out."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from crfkit.cli.common import Quiet, Threads, set_quiet

Image = Annotated[Path, Argument(help="PNG, JPEG, TIFF, NIfTI, .npy or .npz; or a folder of them.")]
Scores = Annotated[
    Path, Argument(help="Its class probabilities, maybe coarser; or a folder with the same names.")
]
Model = Annotated[Path | None, Option(help="Take the parameters from this model file.")]
Logits = Annotated[bool, Option("--logits", help="The scores are logits.")]
Labels = Annotated[bool, Option("--labels", help="The scores are rough labels or scribbles.")]
Unknown = Annotated[str | None, Option(help="The value or colour of unlabelled pixels.")]
Confidence = Annotated[
    float | None, Option(help="A label's probability. [default: 0.7, or 1 for --scribbles]")
]
ClassValues = Annotated[
    str | None, Option(help="The value of each class, such as 1,2,5. [default: 0,1,2,...]")
]
Mask = Annotated[Path | None, Option(help="Only pixels where this is not 0 take part.")]
Nodata = Annotated[float | None, Option(help="The image's value for missing pixels.")]
Spacing = Annotated[
    str | None, Option(help="A voxel's size on each axis, such as 3,1,1. [default: NIfTI's, or 1]")
]
W1 = Annotated[
    float | None,
    Option(help="The appearance kernel's weight. [default: 6, or 12 with a wide window]"),
]
W2 = Annotated[
    float | None, Option(help="The smoothness kernel's weight. [default: 3, or 10 for 5+ bands]")
]
Alpha = Annotated[
    float | None, Option(help="The appearance kernel's reach. [default: 67 for colour, or else 30]")
]
Beta = Annotated[
    float | None, Option(help="Its width in 8-bit levels. [default: 3, or 7 with --window]")
]
Gamma = Annotated[
    float | None, Option(help="The smoothness kernel's reach. [default: 2, or 3 for 5+ bands]")
]
W3 = Annotated[
    float | None,
    Option(help="The context kernel's weight. [default: -2; -6 or 0 with --window; 0 with --w1]"),
]
Delta = Annotated[float | None, Option(help="The context kernel's reach. [default: 80]")]
Iterations = Annotated[int | None, Option(help="Mean-field updates. [default: 10]")]
ValueRange = Annotated[
    str | None, Option(help="The values that stand for black and white, such as 0,4095.")
]
Window = Annotated[
    str | None,
    Option(help="A convolutional CRF's window in cells, such as 11 or 3,11,11. [default: none]"),
]
Pool = Annotated[str | None, Option(help="With a window, a cell's side, such as 4. [default: 1]")]
Dilation = Annotated[str | None, Option(help="With a window, the step between cells. [default: 1]")]
Memory = Annotated[
    float | None,
    Option(min=0.01, help="Work in so many GB, by tiles. [default: 1.2; for a picture, all free]"),
]


def refine(
    image: Image,
    scores: Scores,
    output: Annotated[Path, Option("--output", "-o", help="The labels to write, or their folder.")],
    marginals: Annotated[Path | None, Option(help="Also write the probabilities.")] = None,
    picture: Annotated[Path | None, Option(help="Also draw before and after.")] = None,
    model: Model = None,
    logits: Logits = False,
    labels: Labels = False,
    scribbles: Annotated[Path | None, Option(help="Labels that overrule the scores.")] = None,
    unknown: Unknown = None,
    confidence: Confidence = None,
    class_values: ClassValues = None,
    mask: Mask = None,
    nodata: Nodata = None,
    spacing: Spacing = None,
    w1: W1 = None,
    w2: W2 = None,
    sigma_alpha: Alpha = None,
    sigma_beta: Beta = None,
    sigma_gamma: Gamma = None,
    w3: W3 = None,
    sigma_delta: Delta = None,
    temperature: Annotated[float | None, Option(help="Divides log P. [default: 1]")] = None,
    normalization: Annotated[str | None, Option(help="symmetric (the default) or none.")] = None,
    iterations: Iterations = None,
    value_range: ValueRange = None,
    window: Window = None,
    pool: Pool = None,
    dilation: Dilation = None,
    tile: Annotated[int | None, Option(help="A tile's side. [default: by --memory]")] = None,
    overlap: Annotated[
        int | None, Option(help="A tile's context in pixels. [default: 3 times the widest reach]")
    ] = None,
    memory: Memory = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Sharpen a segmentation with a dense CRF."""
    options = locals()
    _commands(quiet).refine(options)


def fit(
    images: Image,
    scores: Scores,
    masks: Annotated[Path, Argument(help="Its true classes; or a folder with the same names.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Model = None,
    logits: Logits = False,
    labels: Labels = False,
    unknown: Unknown = None,
    confidence: Confidence = None,
    class_values: ClassValues = None,
    ignore: Annotated[
        int | None, Option(help="The masks' value for unlabelled. [default: 255, -1 and -100]")
    ] = None,
    mask: Mask = None,
    nodata: Nodata = None,
    spacing: Spacing = None,
    w1: W1 = None,
    w2: W2 = None,
    sigma_alpha: Alpha = None,
    sigma_beta: Beta = None,
    sigma_gamma: Gamma = None,
    w3: W3 = None,
    sigma_delta: Delta = None,
    iterations: Iterations = None,
    value_range: ValueRange = None,
    window: Window = None,
    pool: Pool = None,
    dilation: Dilation = None,
    steps: Annotated[int | None, Option(help="Gradient steps. [default: 200]")] = None,
    seed: Annotated[int, Option(help="Chooses the samples.")] = 0,
    memory: Memory = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Learn a dense CRF's parameters from labelled images, starting from the given ones."""
    options = locals()
    _commands(quiet).fit(options)


def _commands(is_quiet: bool) -> Any:
    from crfkit.cli import refining

    set_quiet(is_quiet)
    return refining
