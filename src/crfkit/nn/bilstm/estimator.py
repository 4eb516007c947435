"""The BiLSTM-CRF as a scikit-learn estimator."""

from typing import Any, Self

from crfkit.models.estimator import TaggerEstimator
from crfkit.models.examples import dev_pair
from crfkit.models.settings import NetworkSettings, VectorSource
from crfkit.nn.bilstm.training import train


class BiLSTMTagger(TaggerEstimator):
    """Trains a `BiLSTMCRF` on words or rows of strings. It has `crfkit.CRF`'s methods and results.

    In its attributes, an iteration is an epoch. `tagger_.network` is the module.

    Parameters
    ----------
    epochs
        Passes over the data. The learning rate falls to 0 over them.
    vectors
        Pretrained word vectors: a path to GloVe, word2vec or fastText text, or a dict of arrays.
    max_vectors
        How many of those to keep, from the first, for words that the training data lacks.
    hidden_size, num_layers, dropout
        As for `BiLSTMCRF`.
    learning_rate
        Adam's, at its peak.
    batch_size
        Sequences a step. None is 32, or fewer for under 1,024 sequences.
    min_count
        A rarer word, character or value has no embedding of its own.
    scheme, verbose
        As for `crfkit.CRF`.
    patience
        With a development set, stop after so many epochs that do not raise its F1.
    random_state
        The seed. One machine with one number of threads gives one model for it.
    n_jobs
        Threads. None leaves PyTorch's setting.
    """

    def __init__(
        self,
        epochs: int = NetworkSettings.epochs,
        vectors: VectorSource = NetworkSettings.vectors,
        *,
        max_vectors: int = NetworkSettings.max_vectors,
        hidden_size: int = NetworkSettings.hidden_size,
        num_layers: int = NetworkSettings.num_layers,
        dropout: float = NetworkSettings.dropout,
        learning_rate: float = NetworkSettings.learning_rate,
        batch_size: int | None = NetworkSettings.batch_size,
        min_count: int = NetworkSettings.min_count,
        scheme: str | None = NetworkSettings.scheme,
        patience: int = NetworkSettings.patience,
        random_state: int = NetworkSettings.random_state,
        n_jobs: int | None = NetworkSettings.n_jobs,
        verbose: bool = NetworkSettings.verbose,
    ) -> None:
        self.epochs = epochs
        self.vectors = vectors
        self.max_vectors = max_vectors
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.min_count = min_count
        self.scheme = scheme
        self.patience = patience
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_dev: Any = None, y_dev: Any = None
    ) -> Self:
        """Learn the weights. With `X_dev` and `y_dev`, keep those that score best there."""
        settings, dev = self._settings(NetworkSettings), dev_pair(X_dev, y_dev)
        return self._keep(train(settings, X, y, sample_weight, dev))
