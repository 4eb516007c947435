"""Training a BiLSTM-CRF, from users' sequences to a `Tagger`."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crfkit._native.jit import Array
from crfkit.models.examples import Examples, dev_examples, training_examples
from crfkit.models.schemes import SpanLabels
from crfkit.models.settings import NetworkSettings
from crfkit.models.stopping import EarlyStopping
from crfkit.models.training import Training, follow
from crfkit.nn.bilstm.network import BiLSTMCRF
from crfkit.nn.bilstm.process import seeded, torch_work
from crfkit.nn.bilstm.tagger import NetworkTagger, network_for
from crfkit.nn.bilstm.vocabulary import Encoded, Vocabulary

_BATCH_SIZE = 32
_FEWEST_STEPS = 32  # Of an epoch: a small corpus gets small batches, so that it is learned too.
_FEWEST_PIECES = 8  # A corpus with fewer is repeated within an epoch.
_LONGEST = 256  # A longer sequence is learned in pieces, or a few documents would make a few steps.
_TOKENS_A_SEQUENCE = 64  # A batch of longer sequences has fewer of them.
_WARM_UP = 0.02
_MAX_GRADIENT_NORM = 1.0


def _pieces(examples: Examples) -> tuple[Array, Array]:
    """The offsets with long sequences cut, where the scheme allows; and each piece's weight."""
    (offsets, names, ids), cuts = examples.gold, []
    legal = SpanLabels(names).legal(examples.scheme)
    allowed = np.append(np.flatnonzero(legal.end[ids[:-1]] & legal.start[ids[1:]]) + 1, len(ids))
    for index in np.flatnonzero(np.diff(offsets) > _LONGEST):
        first, last = offsets[index : index + 2]
        even = np.linspace(first, last, math.ceil((last - first) / _LONGEST), endpoint=False)
        cuts.append(allowed[allowed.searchsorted(even[1:])])
    edges = np.unique(np.concatenate([offsets, *cuts]))
    return edges, examples.weights[offsets.searchsorted(edges[:-1], "right") - 1]


class Learner:
    """Adam on batches of sequences of like length, at a rate that rises and then falls to 0."""

    def __init__(
        self, network: BiLSTMCRF, encoded: Encoded, examples: Examples, settings: NetworkSettings
    ) -> None:
        offsets, weights = _pieces(examples)
        self._network, self._encoded = network, encoded._replace(offsets=offsets)
        self._labels, self._settings = examples.gold.ids, settings
        self._repeats = math.ceil(_FEWEST_PIECES / np.count_nonzero(weights))
        self._sequences = np.flatnonzero(weights).repeat(self._repeats)
        self._size = settings.batch_size or int(
            np.clip(len(self._sequences) // _FEWEST_STEPS, 1, _BATCH_SIZE)
        )
        self._random = np.random.default_rng(settings.random_state)
        n_batches = len(self.batches())
        # A token then counts alike in any batch, and a batch's loss is about a mean over tokens.
        self._unit = float(weights @ np.diff(offsets)) * self._repeats / n_batches
        self._weights = torch.from_numpy(weights / self._unit).float()
        self._n_steps, self._step = settings.epochs * n_batches, 0
        self._optimiser = torch.optim.Adam(network.parameters(), fused=True)

    def batches(self) -> list[Array]:
        order = self._random.permutation(self._sequences)
        batches = self._encoded.batches(order, self._size, self._size * _TOKENS_A_SEQUENCE)
        return [batches[index] for index in self._random.permutation(len(batches))]

    def loss(self, batch: Array) -> Tensor:
        tokens, words, others = self._encoded.padded(batch)
        labels = torch.from_numpy(self._labels[tokens])
        losses: Tensor = self._network(words, labels, **others, reduction="none")
        return losses @ self._weights[batch]

    def step(self, batch: Array) -> Tensor:
        done = (self._step + 0.5) / self._n_steps
        self._step += 1
        rate = float(self._settings.learning_rate) * min(done / _WARM_UP, 1 - done)
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        loss = self.loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        self._optimiser.step()
        return loss.detach()

    def epoch(self, learns: bool) -> float:
        """The summed negative log-likelihood, as it was met."""
        self._network.train()
        with torch.set_grad_enabled(learns):
            total = math.fsum(map(self.step if learns else self.loss, self.batches()))
        self._network.eval()
        return total * self._unit / self._repeats


def prepare(settings: NetworkSettings, examples: Examples) -> tuple[NetworkTagger, Learner]:
    """An untrained tagger, and what trains it."""
    sequences, gold, _, scheme, _ = examples
    vocabulary, num_words, vectors = Vocabulary.for_training(sequences, settings)
    options = {name: getattr(settings, name) for name in ("hidden_size", "num_layers", "dropout")}
    network = network_for(vocabulary, num_words, gold.names, scheme, vectors=vectors, **options)
    tagger = NetworkTagger(gold.names, scheme, vocabulary, network, n_jobs=settings.n_jobs)
    return tagger, Learner(network, vocabulary.encode(sequences), examples, settings)


def train(
    settings: NetworkSettings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    dev: tuple[Any, Any] | None = None,
) -> Training:
    examples = training_examples(X, y, sample_weight, settings.scheme)
    with torch_work(settings.n_jobs), seeded(int(settings.random_state)):
        tagger, learner = prepare(settings, examples)
        weights = {name: value.detach() for name, value in tagger.network.named_parameters()}
        stopping: EarlyStopping[dict[str, Tensor]] | None = None
        if dev:
            with dev_examples(*dev, examples.gold.names) as (sequences, gold):
                encoded = tagger.vocabulary.encode(sequences)
            stopping = EarlyStopping(
                lambda: [tagger.batch(encoded).viterbi()], gold, settings.patience
            )
        epochs = ((weights, learner.epoch(learns=epoch > 0)) for epoch in itertools.count())
        chosen, objectives = follow(epochs, stopping, settings.epochs, settings.verbose, "epoch")
    tagger.network.zero_grad()
    tagger.network.load_state_dict(chosen, strict=False)
    n_weights = sum(value.numel() for value in weights.values())
    return Training.of(tagger, n_weights, objectives, stopping)
