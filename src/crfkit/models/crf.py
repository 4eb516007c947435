"""The linear-chain CRF as a scikit-learn estimator."""

from typing import Any

from crfkit.features.encoder import TemplateSource
from crfkit.models.estimator import TaggerEstimator
from crfkit.models.settings import Settings
from crfkit.models.training import Training, train


class CRF(TaggerEstimator):
    """A linear-chain conditional random field.

    `fit` minimises the summed negative log-likelihood + c1 |w|_1 + c2 |w|², as CRFsuite does.
    `X` is a list of sequences, each a list of tokens or a matrix with a row a token. A token is a
    word, a row of columns for a template, a list of attribute strings, or a feature dict.

    Parameters
    ----------
    c1, c2
        The L1 and L2 penalties. With c1 > 0 the optimiser is OWL-QN, and otherwise L-BFGS.
    template
        A path, a template's text, or "default" for the built-in one. Without it, plain words get
        the built-in one, and a list of strings means attributes.
    scheme
        "auto", "none", or one of "BIO", "IOB1", "BIOES", "BILOU" and "BMES". Ill-formed spans
        have no probability, in training or prediction.
    start_end
        Whether there are weights for a sequence's first and last label.
    all_possible_states, all_possible_transitions
        Whether (attribute, label) pairs, or transitions, that the data lacks get weights too.
    min_count
        Leave out features that occur fewer times than this.
    max_iterations, tolerance
        Stop after so many iterations, or once the objective is estimated to be within this
        relative distance of its minimum.
    patience
        With a development set, stop after so many iterations that do not raise its F1.
    n_jobs
        Threads. None is all available cores, up to OMP_NUM_THREADS.
    verbose
        Whether to show a progress bar on standard error.

    Attributes
    ----------
    tagger_ : the trained model, as `crfkit.load` would return it
    classes_, scheme_ : the labels, and the scheme that they follow
    n_weights_, n_iter_, objective_ : the size of the problem, and where training ended
    objectives_, dev_scores_ : the objective and the development F1, from iteration 0 on
    best_iteration_ : the iteration whose weights were kept
    """

    def __init__(
        self,
        c1: float = Settings.c1,
        c2: float = Settings.c2,
        template: TemplateSource = Settings.template,
        *,
        scheme: str | None = Settings.scheme,
        start_end: bool = Settings.start_end,
        all_possible_states: bool = Settings.all_possible_states,
        all_possible_transitions: bool = Settings.all_possible_transitions,
        min_count: int = Settings.min_count,
        max_iterations: int | None = Settings.max_iterations,
        tolerance: float = Settings.tolerance,
        patience: int = Settings.patience,
        n_jobs: int | None = Settings.n_jobs,
        verbose: bool = Settings.verbose,
    ) -> None:
        self.c1 = c1
        self.c2 = c2
        self.template = template
        self.scheme = scheme
        self.start_end = start_end
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.min_count = min_count
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.patience = patience
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _train(self, X: Any, y: Any, sample_weight: Any, dev: tuple[Any, Any] | None) -> Training:
        return train(self._settings(Settings), X, y, sample_weight, dev)
