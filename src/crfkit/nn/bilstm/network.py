"""The BiLSTM-CRF as a PyTorch module."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from crfkit.errors import InputError, check_number, whole_number
from crfkit.models.settings import NetworkSettings
from crfkit.nn.chain.layer import CRF

PADDING, UNKNOWN = 0, 1
MAX_SIZE, MAX_LAYERS = 4096, 16

type Ids = Tensor | PackedSequence

_CHARACTER_WINDOW = 3


class BiLSTMCRF(nn.Module):
    """Embeddings, a bidirectional LSTM and a CRF.

    Methods take ids, where 0 is padding and 1 is unknown: `words` (B, T), `characters` (B, T, L)
    if there are `num_characters`, and `columns` (B, T, C) if there are `num_values`. Any may be a
    `PackedSequence` instead. A row's sequence is its words that are not padding.

    Parameters
    ----------
    num_words
        The ids that have a learned embedding, with 0 and 1 among them.
    num_labels, label_names, scheme
        As for `CRF`.
    num_characters
        The same for characters, whose embeddings a convolution and a maximum make a word's.
    num_values
        The same for each further column, such as a part of speech.
    vectors
        (V, D) pretrained vectors by word id. They are fixed, and stand beside the learned ones.
        V may exceed `num_words`: then the further words have a vector and no learned embedding.
    word_size, character_size, spelling_size, column_size
        The lengths of the embeddings. `spelling_size` is that of a word's characters together.
    hidden_size, num_layers
        The LSTM's units in each direction, and its layers.
    dropout, word_dropout
        In training, the share of each layer's input and output that becomes 0, and the share of
        words and values whose learned embedding becomes the unknown one.
    """

    vectors: Tensor | None

    def __init__(
        self,
        num_words: int,
        num_labels: int | None = None,
        *,
        label_names: Sequence[Any] | Mapping[int, Any] | None = None,
        scheme: str | None = "auto",
        num_characters: int = 0,
        num_values: Sequence[int] = (),
        vectors: Any = None,
        word_size: int = 100,
        character_size: int = 24,
        spelling_size: int = 96,
        column_size: int = 32,
        hidden_size: int = NetworkSettings.hidden_size,
        num_layers: int = NetworkSettings.num_layers,
        dropout: float = NetworkSettings.dropout,
        word_dropout: float = 0.15,
    ) -> None:
        super().__init__()
        self.sizes = {
            "word_size": word_size,
            "character_size": character_size,
            "spelling_size": spelling_size,
            "column_size": column_size,
            "hidden_size": hidden_size,
            "num_layers": num_layers,
        }
        for name, size in self.sizes.items():
            whole_number(name, size, 1, MAX_LAYERS if name == "num_layers" else MAX_SIZE)
            self.sizes[name] = int(size)
        check_number("dropout", dropout, "0.99")
        check_number("word_dropout", word_dropout, "0.99")
        self.dropout, self.word_dropout = float(dropout), float(word_dropout)

        self.words = _embedding("num_words", num_words, word_size)
        self.columns = nn.ModuleList(_embedding("num_values", n, column_size) for n in num_values)
        self.register_buffer("vectors", _checked_vectors(vectors, num_words))
        n_inputs = word_size + len(self.columns) * column_size
        n_inputs += 0 if self.vectors is None else self.vectors.shape[1]
        self.characters = None
        if num_characters:
            self.characters = _embedding("num_characters", num_characters, character_size)
            self.spelling = nn.Linear(_CHARACTER_WINDOW * character_size, spelling_size)
            n_inputs += spelling_size
        self.lstm = nn.LSTM(
            int(n_inputs),
            int(hidden_size),
            int(num_layers),
            batch_first=True,
            dropout=self.dropout if num_layers > 1 else 0,
            bidirectional=True,
        )
        self.crf = CRF(num_labels, label_names=label_names, scheme=scheme)
        self.output = nn.Linear(2 * hidden_size, self.crf.num_labels)

    def forward(
        self,
        words: Ids,
        labels: Ids,
        *,
        characters: Ids | None = None,
        columns: Ids | None = None,
        reduction: str = "token_mean",
    ) -> Tensor:
        """The negative log-likelihood of `labels`, as `CRF` gives it."""
        words = _padded(words)
        emissions = self.emissions(words, characters=characters, columns=columns)
        loss: Tensor = self.crf(emissions, _padded(labels), words != PADDING, reduction)
        return loss

    def decode(
        self, words: Ids, *, characters: Ids | None = None, columns: Ids | None = None
    ) -> Tensor:
        """(B, T): the most probable labels, and -100 for padding."""
        words = _padded(words)
        emissions = self.emissions(words, characters=characters, columns=columns)
        return self.crf.decode(emissions, words != PADDING)

    def emissions(
        self, words: Ids, *, characters: Ids | None = None, columns: Ids | None = None
    ) -> Tensor:
        """(B, T, K): the scores for any method of `self.crf`, whose mask is `words != 0`."""
        words = _padded(words)
        if not isinstance(words, Tensor) or words.ndim != 2:
            raise InputError("words must be a tensor of the shape (rows, positions)")
        mask = words != PADDING
        inputs = self._embed(words, _padded(characters), _padded(columns), mask)
        with torch.autocast("cpu", enabled=False):  # Most CPUs have no LSTM in half precision.
            states = self._recur(self._dropped(inputs.to(self.output.weight.dtype)), mask.sum(1))
        scores: Tensor = self.output(self._dropped(states))
        return scores.new_zeros(*words.shape, scores.shape[1]).index_put((mask,), scores)

    def _embed(self, words: Tensor, characters: Any, columns: Any, mask: Tensor) -> Tensor:
        """(N, D): a row for each token that is not padding."""
        n_learned = self.words.num_embeddings
        n_words = n_learned if self.vectors is None else len(self.vectors)
        ids = _tokens("words", words, mask, n_words, ())
        parts = [self.words(self._forgotten(ids.where(ids < n_learned, UNKNOWN)))]
        if self.vectors is not None:
            parts.append(self.vectors[ids])
        for name, given, used in (
            ("characters", characters, self.characters),
            ("columns", columns, self.columns or None),
        ):
            if (given is None) != (used is None):
                raise InputError(f"this model {'needs' if given is None else 'has no'} {name}")
        if self.characters is not None:
            ids = _tokens("characters", characters, mask, self.characters.num_embeddings, (None,))
            parts.append(self._spell(ids, self.characters))
        if self.columns:
            limits = words.new_tensor(
                [table.num_embeddings for table in self.columns], dtype=torch.int64
            )
            ids = self._forgotten(_tokens("columns", columns, mask, limits, (len(limits),)))
            parts += [table(ids[:, index]) for index, table in enumerate(self.columns)]
        return torch.cat(parts, 1)

    def _spell(self, ids: Tensor, table: nn.Embedding) -> Tensor:
        """The maximum of a convolution. It skips the padding, which is most of `ids`."""
        tokens, places = ids.nonzero(as_tuple=True)
        window = torch.arange(_CHARACTER_WINDOW, device=ids.device)
        margins = nn.functional.pad(ids, (_CHARACTER_WINDOW // 2,) * 2)
        features = self.spelling(
            table(margins[tokens[:, None], places[:, None] + window]).flatten(1)
        )
        nothing: Tensor = features.new_zeros(len(ids), features.shape[1])
        return nothing.scatter_reduce(0, tokens[:, None].expand_as(features), features, "amax")

    def _recur(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """The LSTM's states for sequences laid end to end."""
        lengths = lengths[lengths > 0].cpu()
        if not len(lengths):
            return inputs.sum(1, keepdim=True).expand(-1, self.output.in_features)
        shape = len(lengths), int(lengths.max()), inputs.shape[1]
        if lengths.min() == shape[1]:  # Only a batch that is not packed gets the CPU's fast kernel.
            states: Tensor = self.lstm(inputs.view(shape))[0]
            return states.flatten(0, 1)
        is_token = (torch.arange(shape[1]) < lengths[:, None]).to(inputs.device)
        padded = inputs.new_zeros(shape).index_put((is_token,), inputs)
        packed = pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0][is_token]

    def _dropped(self, values: Tensor) -> Tensor:
        """PyTorch's own dropout draws so slowly on the CPU that it takes a seventh of a step."""
        if not self.training:
            return values
        factors = torch.rand(values.shape, device=values.device).ge_(self.dropout)
        return values * factors.div_(1 - self.dropout).to(values.dtype)

    def _forgotten(self, ids: Tensor) -> Tensor:
        if not self.training:
            return ids
        return ids.where(torch.rand(ids.shape, device=ids.device) >= self.word_dropout, UNKNOWN)


def _padded(ids: Any) -> Any:
    return pad_packed_sequence(ids, batch_first=True)[0] if isinstance(ids, PackedSequence) else ids


def _embedding(name: str, count: int, size: int) -> nn.Embedding:
    whole_number(name, count, 2)
    # Small weights let the few updates that a rare word gets outweigh its random start.
    weights = torch.empty(count, size).uniform_(-0.2, 0.2)
    weights[PADDING] = 0
    return nn.Embedding(count, size, padding_idx=PADDING, _weight=weights)


def _checked_vectors(vectors: Any, num_words: int) -> Tensor | None:
    if vectors is None:
        return None
    table = torch.as_tensor(vectors, dtype=torch.get_default_dtype()).detach().clone()
    if table.ndim != 2 or len(table) < num_words:
        raise InputError(
            f"vectors must have a row for each of {num_words} or more words, "
            f"not the shape {tuple(table.shape)}"
        )
    return table


def _tokens(
    name: str, ids: Any, mask: Tensor, limits: int | Tensor, last_axis: tuple[int | None, ...]
) -> Tensor:
    """The ids of the tokens, checked. None in `last_axis` is any length."""
    shape = (*mask.shape, *last_axis)
    if not isinstance(ids, Tensor) or ids.is_floating_point():
        raise InputError(f"{name} must be a tensor of integers")
    if ids.ndim != len(shape) or any(
        n not in (None, m) for n, m in zip(shape, ids.shape, strict=True)
    ):
        expected = str(shape).replace("None", "length")
        raise InputError(f"{name} must have the shape {expected}, not {tuple(ids.shape)}")
    tokens = ids[mask].long()
    is_outside = (tokens < 0) | (tokens >= limits)
    if is_outside.any():
        cell = tuple(is_outside.nonzero()[0].tolist())
        error = InputError(
            f"{name} has the id {tokens[cell]}, which has no embedding",
            *mask.nonzero()[cell[0]].tolist(),
        )
        error.place_names = "row", "position"
        raise error
    return tokens
