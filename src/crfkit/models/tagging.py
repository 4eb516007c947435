"""Tagging whole files, a block at a time."""

import functools
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crfkit._native.threads import map_items, thread_count
from crfkit.errors import InputError
from crfkit.formats.blocks import Block, Reading
from crfkit.formats.corpus import stream_corpus
from crfkit.formats.outputs import check_output, packed_output
from crfkit.formats.text import is_shared
from crfkit.models import files
from crfkit.models.tagger import Tagger


@dataclass(frozen=True)
class FileTagging:
    """The options of `crfkit tag`."""

    format: str | None = None
    encoding: str = "utf-8"
    label_column: str | int | None = None
    columns: Sequence[str | int] | None = None
    marginals: bool = False
    nbest: int | None = None
    entities: bool = False
    partial: bool = False

    def check(self, tagger: Tagger) -> None:
        if self.entities and (self.marginals or self.nbest):
            raise InputError("--entities goes with neither --marginals nor --nbest")
        if self.partial and tagger.task == "segment":
            raise InputError(
                "a segmenter takes no --partial: a space in its input always ends a word"
            )

    def write(self, tagger: Tagger, corpus: Path, stream: Any) -> None:
        asked = Reading.asked(self.label_column, self.columns)

        def write_block(block: Block) -> None:
            block.is_partial = self.partial
            if self.entities:
                stream.write(files.list_entities(tagger, asked, block))
            else:
                stream.write(files.tag_block(tagger, asked, block, self.marginals, self.nbest))
            stream.flush()

        blocks = stream_corpus(corpus, self.format, self.encoding, files.expected_by(tagger))
        # Parse the next block meanwhile, but not from a pipe: waiting on that would delay an error.
        n_threads = min(2, thread_count(tagger.n_jobs)) if is_shared(corpus) else 1
        block = next(blocks, None)
        while block is not None:
            jobs: list[Any] = [functools.partial(write_block, block), lambda: next(blocks, None)]
            block = map_items(operator.call, jobs, n_threads)[1]

    def write_file(self, tagger: Tagger, corpus: Path, output: Path) -> None:
        with packed_output(output) as stream:
            self.write(tagger, corpus, stream)


def outputs_for(inputs: list[Path], folder: Path, model: Path) -> list[Path]:
    """A file of the same name for each, in a folder that this makes if need be."""
    for name, count in Counter(path.name for path in inputs).most_common(1):
        if count > 1:
            raise InputError(f"two inputs are named {name}, and so would have one output")
    for path in inputs:
        path.stat()
    folder.mkdir(exist_ok=True)
    for path in inputs:
        check_output(folder / path.name, path, model)
    return [folder / path.name for path in inputs]
