"""The CRF on graphs as a scikit-learn estimator."""

from typing import Any, Self

from sklearn.base import BaseEstimator

from crfkit.models.estimator import delegated, require_fitted
from crfkit.models.graph.labeller import GraphLabeller
from crfkit.models.graph.training import GraphSettings, train


class GraphCRF(BaseEstimator):  # type: ignore[misc]
    """A conditional random field on any graphs, with a label for each node.

    `X` is a list of `crfkit.Graph`, or of tuples (node features, edges[, edge features]). `y` has
    each graph's labels, with None or -1 for a node that has none. A labelling scores the sum of

        node features @ W[:, label],   edge features @ U[:, label, label],   C[name][labels]

    over its nodes, edges and cliques. A graph that has every edge in both directions is undirected.

    Parameters
    ----------
    c1, c2
        The L1 and L2 penalties, as for `crfkit.CRF`.
    objective
        "likelihood", which sums over unlabelled nodes; "pseudo-likelihood", which needs no
        inference; or "margin", a structured SVM with the Hamming loss, where C = 1 / (2 c2).
    pairwise
        "directed" gives each pair of labels a weight. "symmetric" ties (a, b) to (b, a), and
        "potts" has one weight, for equal labels. Cliques are tied alike.
    fit_intercept
        Whether nodes get a last feature that is always 1. It is penalised as the others are.
    inference
        "auto" is "exact" on each graph where that is quick, and else "approximate": loopy belief
        propagation, with Bethe's likelihood, and TRW-S or graph cuts.
    decoding
        "best" predicts the most probable labelling, and "marginals" each node's most probable
        label. "auto" is the first where inference is exact or the objective is "margin".
    class_weight
        For the other two objectives: "balanced", or each label's cost, as a list or a dict.
    max_iterations, tolerance
        As for `crfkit.CRF`. Max-margin training runs up to `max_iterations` epochs, or 50.
    random_state, n_jobs, verbose
        The seed of max-margin training, the threads, and whether to show a progress bar.

    Attributes
    ----------
    labeller_ : the trained model, as `crfkit.load` would return it
    classes_, weights_ : the labels, and the `nodes`, `edges` and `cliques` weights
    exact_ : whether the objective was computed exactly for every graph
    coupling_ : what the edge and clique weights were multiplied by after training, usually 1
    n_weights_, n_iter_, objective_, objectives_ : as in `crfkit.CRF`
    """

    def __init__(
        self,
        c1: float = GraphSettings.c1,
        c2: float = GraphSettings.c2,
        *,
        objective: str = GraphSettings.objective,
        pairwise: str = GraphSettings.pairwise,
        fit_intercept: bool = True,
        inference: str = GraphSettings.inference,
        decoding: str = GraphSettings.decoding,
        class_weight: Any = None,
        max_iterations: int | None = None,
        tolerance: float = GraphSettings.tolerance,
        random_state: int = GraphSettings.random_state,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.c1 = c1
        self.c2 = c2
        self.objective = objective
        self.pairwise = pairwise
        self.fit_intercept = fit_intercept
        self.inference = inference
        self.decoding = decoding
        self.class_weight = class_weight
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from a list of graphs and a list of each one's labels, and return the model."""
        found = train(GraphSettings(**self.get_params(deep=False)), X, y)
        self.labeller_, self.n_weights_, self.objectives_, self.exact_, self.coupling_ = found
        self.classes_, self.weights_ = self.labeller_.classes_, self.labeller_.weights
        self.n_iter_, self.objective_ = len(self.objectives_) - 1, self.objectives_[-1]
        return self

    predict = delegated(GraphLabeller.predict)
    predict_proba = delegated(GraphLabeller.predict_proba)
    score = delegated(GraphLabeller.score)
    factor_graph = delegated(GraphLabeller.factor_graph)
    save = delegated(GraphLabeller.save)

    def _fitted(self) -> GraphLabeller:
        require_fitted(self, "labeller_")
        settings = GraphSettings(**self.get_params(deep=False))
        self.labeller_.n_jobs, self.labeller_.inference = settings.n_jobs, settings.inference
        self.labeller_.decoding = settings.chosen_decoding
        return self.labeller_
