"""A trained BiLSTM-CRF as a `Tagger`, and its model file."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from crfkit._native.jit import Array
from crfkit.chain.batch import Batch
from crfkit.chain.scores import as_batch
from crfkit.errors import InputError, counting_from
from crfkit.features.encoded import split_sequences
from crfkit.features.sequences import Sequences
from crfkit.models import storage
from crfkit.models.schemes import Label
from crfkit.models.tagger import Answer, Tagger
from crfkit.nn.bilstm.network import BiLSTMCRF
from crfkit.nn.bilstm.process import torch_work
from crfkit.nn.bilstm.vocabulary import N_RESERVED, Encoded, Vocabulary

MAX_LENGTH = 1_000_000  # The LSTM holds some 10 kB for each token of a sequence.

_RUN_CELLS = 1 << 22  # Scores held at once. The more sequences, the more are of one length.
_BATCH_TOKENS = 2048


def network_for(
    vocabulary: Vocabulary, num_words: int, labels: list[Label], scheme: str | None, **options: Any
) -> BiLSTMCRF:
    return BiLSTMCRF(
        num_words,
        label_names=labels,
        scheme=scheme,
        num_characters=N_RESERVED + len(vocabulary.characters),
        num_values=[N_RESERVED + len(table) for table in vocabulary.columns],
        **options,
    ).float()


@dataclass(eq=False, repr=False)
class NetworkTagger(Tagger):
    vocabulary: Vocabulary
    network: BiLSTMCRF

    @classmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> Self:
        labels, scheme, shared = storage.labelling(header)
        n_columns, num_words = header["columns"], len(arrays["words.weight"])
        storage.require(storage.is_count(n_columns) and n_columns > 0, "columns")
        vocabulary = Vocabulary(
            storage.string_table(arrays, "word"),
            storage.string_table(arrays, "character"),
            [storage.string_table(arrays, f"column_{i}") for i in range(1, n_columns)],
        )
        n_words = len(arrays.get("vectors", arrays["words.weight"]))
        storage.require(n_words == N_RESERVED + len(vocabulary.words), "words")
        with torch.device("meta"):  # It allocates nothing, until the file is seen to have it all.
            vectors = torch.empty(arrays["vectors"].shape) if "vectors" in arrays else None
            network = network_for(
                vocabulary, num_words, labels, scheme, vectors=vectors, **header["sizes"]
            )
        state = {
            name: torch.from_numpy(storage.floats(arrays, name, *like.shape).copy())
            for name, like in network.state_dict().items()
        }
        network.load_state_dict(state, assign=True)
        return cls(labels, scheme, vocabulary, network.eval(), **shared, n_jobs=n_jobs)

    @property
    def n_columns(self) -> int:
        return 1 + len(self.vocabulary.columns)

    @property
    def kind(self) -> str:
        return "bilstm-crf"

    @property
    def chain_weights(self) -> tuple[Array, Array, Array]:
        crf = self.network.crf
        weights = crf.start_transitions, crf.end_transitions, crf.transitions
        start, end, steps = (scores.float().numpy(force=True) for scores in weights)
        return start, end, steps

    def _summary(self) -> str:
        return f"a BiLSTM on {len(self.vocabulary.words):,} words"

    def _contents(self) -> storage.Contents:
        header = {"model": self.kind, "columns": self.n_columns, "sizes": self.network.sizes}
        arrays = storage.string_arrays("word", self.vocabulary.words)
        arrays |= storage.string_arrays("character", self.vocabulary.characters)
        for index, table in enumerate(self.vocabulary.columns, 1):
            arrays |= storage.string_arrays(f"column_{index}", table)
        for name, tensor in self.network.state_dict().items():
            arrays[name] = tensor.float().numpy(force=True)
        return header, arrays

    def _map_batches[Result](self, answer: Answer[Result], sequences: Sequences) -> list[Result]:
        results = []
        size = _RUN_CELLS // max(len(self.labels), 32)
        with torch_work(self.n_jobs):
            for run in split_sequences(sequences.offsets, size):
                with counting_from(run.start):
                    part = sequences.part(run)
                    results.append(answer(self.batch(self.vocabulary.encode(part)), run.start))
        return results

    @torch.no_grad()
    def batch(self, encoded: Encoded) -> Batch:
        for index in np.flatnonzero(np.diff(encoded.offsets) > MAX_LENGTH)[:1].tolist():
            reason = f"a BiLSTM-CRF tags up to {MAX_LENGTH:,} tokens a sequence: divide this one"
            raise InputError(reason, index, 0)
        emissions = np.empty((len(encoded.forms), len(self.labels)), np.float32)
        order = np.arange(len(encoded.offsets) - 1)
        for batch in encoded.batches(order, _BATCH_TOKENS, _BATCH_TOKENS):
            tokens, words, others = encoded.padded(batch)
            scores = self.network.emissions(words, **others).float().numpy()
            emissions[tokens[tokens >= 0]] = scores[tokens >= 0]
        start, end, steps = self.legal.scores(*self.chain_weights)
        chains = replace(as_batch(emissions, steps, None, None), offsets=encoded.offsets)
        chains.add_boundaries(start, end)
        return chains
