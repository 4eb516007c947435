"""The linear-chain CRF and the MEMM as scikit-learn estimators."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

from crfkit.errors import InputError
from crfkit.features.encoder import Encoder, TemplateSource, resolve_template
from crfkit.features.functions import FeatureFunctions, FunctionSource
from crfkit.models.checkpoint import Checkpoint
from crfkit.models.design import Design
from crfkit.models.estimator import TaggerEstimator, delegated
from crfkit.models.examples import dev_pair
from crfkit.models.labels import as_labelled
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.schemes import Label, SpanLabels, named_scheme
from crfkit.models.search import C1_GRID, C2_GRID, search
from crfkit.models.settings import CHECKPOINT_SECONDS, FOLDS, LinearKind, Settings
from crfkit.models.streaming.inputs import train_on
from crfkit.models.training import train


class CRF(TaggerEstimator):
    """A linear-chain conditional random field.

    `fit` minimises the summed negative log-likelihood + c1 |w|_1 + c2 |w|², as CRFsuite does.
    `X` is a list of sequences, each a list of tokens or a matrix with a row a token. A token is a
    word, a row of columns for a template, a list of attribute strings, or a feature dict. In `y`,
    a token has a label, a set of the labels that it may have, or None.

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
    feature_functions
        Callables f(y_prev, y, x, i) and g(y, x, i), one weight each, as a list or by name.
    functions_only
        Whether they are the only features. By default they are if the tokens are plain words and
        there is no template.
    forbidden_transitions, pinned_transitions
        Pairs (from, to) with no probability, and a dict from such pairs to fixed weights.
        `crfkit.START` and `crfkit.STOP` are the two ends.
    algorithm
        "lbfgs"; or an online trainer: "l2sgd" (stochastic gradients), "ap" (averaged perceptron),
        "pa" (passive-aggressive) or "arow". The last three have no penalties.
    aggressiveness, variance
        The largest step of "pa", and each weight's first variance in "arow".
    max_iterations, tolerance
        Stop after so many iterations, or once the objective is estimated to be within this
        relative distance of its minimum. An online trainer runs `max_iterations` epochs, or 20.
    warm_start
        Start from a model, or a model file, or if True from the last fit.
    random_state
        The seed that orders sequences for an online trainer, and divides them for `search`.
    patience
        With a development set, stop after so many iterations that do not raise its F1.
    buckets
        Hash the attributes into so many, which bounds the model's size.
    memory
        The bytes of a streamed corpus to keep in memory. The rest goes to temporary files.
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

    _kind: ClassVar[LinearKind] = "crf"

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
        feature_functions: FunctionSource = None,
        functions_only: bool | None = None,
        forbidden_transitions: Any = None,
        pinned_transitions: Any = None,
        algorithm: str = Settings.algorithm,
        aggressiveness: float = Settings.aggressiveness,
        variance: float = Settings.variance,
        max_iterations: int | None = Settings.max_iterations,
        tolerance: float = Settings.tolerance,
        patience: int = Settings.patience,
        warm_start: Any = False,
        random_state: int = Settings.random_state,
        buckets: int | None = Settings.buckets,
        memory: float = Settings.memory,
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
        self.feature_functions = feature_functions
        self.functions_only = functions_only
        self.forbidden_transitions = forbidden_transitions
        self.pinned_transitions = pinned_transitions
        self.algorithm = algorithm
        self.aggressiveness = aggressiveness
        self.variance = variance
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.patience = patience
        self.warm_start = warm_start
        self.random_state = random_state
        self.buckets = buckets
        self.memory = memory
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        X_dev: Any = None,
        y_dev: Any = None,
        *,
        client: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float = CHECKPOINT_SECONDS,
        resume: bool = False,
    ) -> Self:
        """Learn the weights. With `X_dev` and `y_dev`, keep those that score best there.

        `X` and `y` may be iterators. Without `y`, `X` has pairs (tokens, labels), or is one or
        more paths, or `crfkit.Files`. `sample_weight` multiplies each sequence's loss.
        With a Dask `client`, its workers hold the corpus.
        `checkpoint` is a file to save progress in, and to `resume` from. It is removed at the end.
        """
        if resume and checkpoint is None:
            raise InputError("resume needs the checkpoint's path")
        saver = (
            None if checkpoint is None else Checkpoint(Path(checkpoint), checkpoint_seconds, resume)
        )
        data, dev = (X, y, sample_weight), dev_pair(X_dev, y_dev)
        earlier = self._earlier(is_partial=False)
        self._keep(train_on(self._checked_settings(), *data, dev, earlier, saver, client))
        if saver:
            saver.remove()
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = ()) -> Self:
        """Learn from more data, which may have new features and labels, and keep the rest.

        It continues from the last fit, or else from `warm_start`. The penalties apply to each
        weight's change. An online trainer runs one epoch, or `max_iterations`. `classes` are
        labels to know already, for a scheme or a named transition.
        """
        names = as_labelled("classes", [classes]).names
        settings = self._settings(Settings, kind=self._kind, is_partial=True, classes=names)
        return self._keep(
            train(settings, X, y, sample_weight, None, self._earlier(is_partial=True))
        )

    def search(
        self,
        X: Any,
        y: Any,
        c1: Iterable[float] = C1_GRID,
        c2: Iterable[float] = C2_GRID,
        *,
        folds: int = FOLDS,
        sample_weight: Any = None,
        X_dev: Any = None,
        y_dev: Any = None,
    ) -> Self:
        """Try each pair of penalties, set `c1` and `c2` to the best, and fit all the data.

        The best has the highest F1 on the development set, or else in cross-validation.
        `search_results_` lists them all, best first.
        """
        if self.warm_start:
            raise InputError("a search starts afresh: a trained model has seen its held-out data")
        dev = dev_pair(X_dev, y_dev)
        found = search(self._checked_settings(), X, y, sample_weight, dev, c1, c2, folds)
        self.search_results_, (self.c1, self.c2, *_) = found.trials, found.trials[0]
        return self._keep(found.training)

    def set_weights(
        self,
        functions: Any = None,
        states: Any = None,
        transitions: Any = None,
        *,
        labels: Any = None,
    ) -> Self:
        """Set some weights, from dicts like those that read them.

        With `labels` it starts a new model, whose other weights are 0, and needs no training.
        """
        tagger = self._fitted() if labels is None else self._untrained(labels, states is not None)
        tagger = tagger.with_weights(functions, states, transitions)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # The figures of the last fit no longer hold.
        return self._hold(tagger)

    feature_vector = delegated(LinearTagger.feature_vector)

    @property
    def state_weights_(self) -> dict[tuple[str, Label], float]:
        """The weight of each (attribute, label) that has one."""
        return dict(self._fitted().state_weights)

    @property
    def function_weights_(self) -> dict[str, float]:
        """The weight of each feature function, by name."""
        return dict(self._fitted().function_weights)

    def _untrained(self, labels: Any, has_states: bool) -> LinearTagger:
        settings, gold = self._checked_settings(), as_labelled("labels", [labels])
        if not 0 < len(gold.names) == len(gold.ids):
            raise InputError("labels must list each label once")
        spans, is_auto = SpanLabels(gold.names), str(self.scheme).upper() == "AUTO"
        scheme = spans.evident_scheme() if is_auto else named_scheme(self.scheme, spans)
        functions = FeatureFunctions().bind(self.feature_functions, grow=True)
        encoder = Encoder(
            "attributes" if has_states or not functions or self.functions_only is False else "none"
        )
        if self.template is not None:
            template = resolve_template(self.template, 1)
            if template.counted_views or template.edge_lines:
                raise InputError("a template with %f, or with macros on a B line, needs training")
            encoder = Encoder("template", template.n_columns, template)
        design = Design.of(settings, gold.names, scheme, encoder, functions)
        return design.tagger(encoder, design.first_weights(), self.n_jobs)

    def _checked_settings(self) -> Settings:
        settings: Settings = self._settings(Settings, kind=self._kind)
        return settings

    def _earlier(self, is_partial: bool) -> LinearTagger | None:
        return self._starting_model(LinearTagger, self._kind, is_partial)


class MEMM(CRF):
    """A maximum-entropy Markov model, p(y | x) = prod p(y[t] | y[t-1], x), from a start state.

    Each factor is a log-linear classifier on a CRF's features, so training needs no inference. It
    has `CRF`'s parameters and methods, less what needs a whole path: partial labels, weights for
    the last label, f(y_prev, y, x, i), and the algorithms "ap", "pa" and "arow".
    """

    _kind = "memm"
