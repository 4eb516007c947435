"""The command that converts models."""

import enum
import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from crfkit.cli.common import Model, Quiet, set_quiet
from crfkit.errors import InputError
from crfkit.formats.outputs import atomic_output, check_output
from crfkit.loading import load_for

_log = logging.getLogger("crfkit")


class Target(enum.StrEnum):
    CRFKIT = "crfkit"
    CRFSUITE = "crfsuite"


def convert(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    to: Annotated[
        Target | None, Option(help="[default: crfsuite for a name that ends in .crfsuite]")
    ] = None,
    first: Annotated[
        str | None, Option(help="crfsuite: an attribute that only a sequence's first token has.")
    ] = None,
    last: Annotated[str | None, Option(help="crfsuite: the same for its last token.")] = None,
    encoding: Annotated[
        str, Option(help="Of the text that another tool's model was trained on.")
    ] = "utf-8",
    quiet: Quiet = False,
) -> None:
    """Write a model of CRFsuite, CRF++, Wapiti or crfkit in crfkit's format, or in CRFsuite's."""
    set_quiet(quiet)
    to = to or (Target.CRFSUITE if output.suffix.lower() == ".crfsuite" else Target.CRFKIT)
    if to == Target.CRFKIT and (first or last):
        raise InputError("--first and --last are options of --to crfsuite")
    if output.suffix.lower() == ".gz":
        raise InputError(f"{output}: a model is written unpacked, so name it without .gz")
    check_output(output, model)
    loaded = load_for(None, model, None, encoding)
    if to == Target.CRFKIT:
        loaded.save(output)
    else:
        from crfkit.models.exporting import export_crfsuite

        data, markers = export_crfsuite(loaded, first, last)
        with atomic_output(output) as stream:
            stream.write(data)
        for which, name in markers.items():
            _log.info(
                f"Each sequence's {which} token, and no other, must have the attribute {name}"
            )
        if loaded.attribute_table is None:
            _log.info("CRFsuite reads attributes: crfkit.load(...).attributes(x) spells them out.")
    _log.info(f"Wrote {output} in the format of {to}.")
