"""The hidden Markov model as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.features.sequences import as_sequences
from crfkit.models.estimator import TaggerEstimator, delegated
from crfkit.models.examples import dev_pair
from crfkit.models.hmm.alphabet import Alphabet
from crfkit.models.hmm.observations import Form
from crfkit.models.hmm.tagger import MarkovTagger, Probabilities
from crfkit.models.hmm.training import train
from crfkit.models.labels import as_labelled
from crfkit.models.settings import MarkovSettings


def _distributions(name: str, values: Any, *shape: int) -> Array:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of probabilities") from None
    if array.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {array.shape}")
    if not (array.min() >= 0 and np.allclose(array.sum(axis=-1), 1, atol=1e-4)):
        raise InputError(f"each row of {name} must be probabilities that sum to 1")
    return array.astype(np.float32)


class HMM(TaggerEstimator):
    """A hidden Markov model, p(x, y) = prod p(y[t] | y[t-1]) p(x[t] | y[t]).

    A token is a word or a whole number, or a row or dict of them, whose parts are independent
    given the state. With labels, `fit` counts. With none, or with partial ones, it runs Baum-Welch.
    It predicts as `crfkit.CRF` does.

    Parameters
    ----------
    n_states
        Needed without labels. The states are then numbered from 0.
    smoothing
        The count added to each transition, and shared among the states for each known word as its
        suffix suggests. With 0 the estimates are plain frequencies, and an unknown word is
        impossible.
    max_iterations, tolerance
        Stop Baum-Welch after so many steps, or once gains fall below this share. None is
        1,000; with partial labels, the number that best predicts some that are held out; and from
        a model that labels taught, 1.
    warm_start
        Run Baum-Welch, with no labels, from a model, or a model file, or if True from this one.
        What labels taught it outweighs the new text.
    random_state
        The seed of Baum-Welch's start. With no `max_iterations`, it takes the best of four.
    scheme, patience, n_jobs, verbose
        As for `crfkit.CRF`.

    Attributes
    ----------
    classes_ : the states' labels
    objectives_ : the training data's negative log-likelihood, from iteration 0 on
    """

    def __init__(
        self,
        n_states: int | None = None,
        smoothing: float = MarkovSettings.smoothing,
        *,
        scheme: str | None = MarkovSettings.scheme,
        max_iterations: int | None = MarkovSettings.max_iterations,
        tolerance: float = MarkovSettings.tolerance,
        patience: int = MarkovSettings.patience,
        warm_start: Any = False,
        random_state: int = MarkovSettings.random_state,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_states = n_states
        self.smoothing = smoothing
        self.scheme = scheme
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.patience = patience
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, X_dev: Any = None, y_dev: Any = None
    ) -> Self:
        """Estimate the probabilities. With `X_dev` and `y_dev`, keep Baum-Welch's best step."""
        settings, earlier = (
            self._settings(MarkovSettings),
            self._starting_model(MarkovTagger, "hmm"),
        )
        return self._keep(train(settings, X, y, sample_weight, dev_pair(X_dev, y_dev), earlier))

    def set_probabilities(
        self, start: Any, transitions: Any, emissions: Any, symbols: Any = None, labels: Any = None
    ) -> Self:
        """Make a model with no training, from probabilities shaped (K,), (K, K) and (K, symbols).

        States and symbols are numbered, unless `labels` and `symbols` name them.
        """
        if np.ndim(np.asarray(emissions, object)) != 2 or not np.size(emissions):
            raise InputError("emissions must have the shape (states, symbols)")
        n_states, n_symbols = np.shape(emissions)
        _, names, ids = as_labelled("labels", [range(n_states) if labels is None else labels])
        sequences = as_sequences("symbols", [range(n_symbols) if symbols is None else symbols])
        if sequences.offsets[-1] != n_symbols or not len(names) == len(ids) == n_states:
            raise InputError(f"expected {n_states} distinct labels and {n_symbols} symbols")
        form = Form.of(sequences)
        alphabet = Alphabet.of(form.columns(sequences, is_training=True)[0])
        if form.n_columns > 1 or len(alphabet.symbols) != n_symbols:
            raise InputError("symbols must be distinct words or whole numbers")
        table = _distributions("emissions", emissions, n_states, n_symbols)
        probabilities = Probabilities(
            _distributions("start", start, n_states),
            _distributions("transitions", transitions, n_states, n_states),
            [np.vstack([table.T, np.zeros(n_states, np.float32)]).copy("C")],
        )
        return self._hold(MarkovTagger(names, None, form, [alphabet], probabilities))

    log_likelihood = delegated(MarkovTagger.log_likelihood)
    sample = delegated(MarkovTagger.sample)

    def score(self, X: Any, y: Any = None) -> float:
        """The share of tokens that get the right label, or without `y` the log-likelihood."""
        return float(self.log_likelihood(X).sum() if y is None else self._fitted().score(X, y))

    @property
    def start_(self) -> Array:
        """(K,): the probability of each first state."""
        return np.array(self._fitted().probabilities.start)

    @property
    def transitions_(self) -> Array:
        """(K, K): the probability of each next state, indexed (from, to)."""
        return np.array(self._fitted().probabilities.transitions)

    @property
    def emissions_(self) -> Array:
        """(K, symbols): the probability of each known symbol of the first column."""
        return np.array(self._fitted().probabilities.emissions[0][: len(self.symbols_)].T)

    @property
    def symbols_(self) -> list[Any]:
        """The known symbols of the first column."""
        symbols = self._fitted().alphabets[0].symbols.strings.tolist()
        return list(map(int, symbols) if self._fitted().form.kind == "integers" else symbols)
