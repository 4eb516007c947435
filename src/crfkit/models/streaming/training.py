"""Training a linear model from a source of samples."""

from typing import Any, Protocol

from crfkit._native.store import Store
from crfkit._native.strings import StringTable
from crfkit._native.threads import thread_count
from crfkit.errors import InputError
from crfkit.features.encoder import Encoder
from crfkit.features.functions import FeatureFunctions
from crfkit.features.lexicon import Lexicon
from crfkit.models import design as designing
from crfkit.models.checkpoint import Checkpoint
from crfkit.models.examples import settle_labels
from crfkit.models.linear_tagger import LinearTagger
from crfkit.models.objective import Corpus
from crfkit.models.samples import placing
from crfkit.models.settings import Settings
from crfkit.models.streaming import stages
from crfkit.models.streaming.sources import Source
from crfkit.models.training import Training, continuing, solve


class Shares(Protocol):
    """The processes that each hold a share of the corpus."""

    def read(self, source: Source, model: Encoder, takes_partial: bool) -> list[stages.Survey]: ...

    def encode(self, plans: list[stages.Plan], table: StringTable) -> Corpus: ...


class _OneShare:
    def __init__(self, store: Store, n_threads: int) -> None:
        self._store, self._n_threads = store, n_threads

    def read(self, source: Source, model: Encoder, takes_partial: bool) -> list[stages.Survey]:
        self._raw = stages.read(source, model, takes_partial, self._store)
        return [self._raw.survey()]

    def encode(self, plans: list[stages.Plan], table: StringTable) -> Corpus:
        return stages.encode(self._raw, plans[0], table, self._n_threads)


def _prepared(
    settings: Settings, source: Source, earlier: LinearTagger | None, shares: Shares, store: Store
) -> tuple[designing.Design, Corpus]:
    with placing(source.first.origins):
        encoder = designing.first_encoder(settings, source.first.sequences, earlier, False)
    model = stages.blank(encoder)
    model.lexicon = Lexicon()
    surveys = shares.read(source, model, designing.takes_partial(settings))
    for survey in surveys:
        encoder.lexicon.add(survey.lexicon.keys.strings, survey.lexicon.counts)
        encoder.vectors |= {
            n: size for n, size in survey.vectors.items() if n not in encoder.vectors
        }
    model.lexicon, model.vectors = encoder.lexicon, encoder.vectors
    labels = [part for survey in surveys for part in survey.labels]
    scheme, settled = settle_labels(labels, *designing.asked_labels(settings, earlier), store)
    design = designing.Design.of(
        settings, settled[0].gold.names, scheme, encoder, FeatureFunctions(), earlier
    )
    rules, plans = (design.legal, bool(design.rules.forbidden), design.kind != "maxent"), []
    for survey in surveys:
        plans.append(stages.Plan(model, settled[: len(survey.labels)], *rules))
        del settled[: len(survey.labels)]
    del surveys, survey, labels
    corpus = shares.encode(plans, encoder.attributes)
    if not corpus.tally.totals.weight:
        raise InputError("every sample weight is zero")
    return design, corpus


def train(
    settings: Settings,
    source: Source,
    dev: tuple[Any, Any] | None = None,
    earlier: LinearTagger | None = None,
    checkpoint: Checkpoint | None = None,
    client: Any = None,
) -> tuple[Training, tuple[int, int]]:
    """Also give the numbers of sequences and tokens. `client` is Dask's."""
    settings, store = continuing(settings, earlier), Store(settings.memory)
    shares: Shares = _OneShare(store, thread_count(settings.n_jobs))
    if client is not None:
        from crfkit.models.streaming.remote import RemoteShares

        if settings.algorithm != "lbfgs":
            raise InputError(
                "a cluster trains with lbfgs: an online trainer is one long chain of steps"
            )
        shares = RemoteShares(client, store)
    design, corpus = _prepared(settings, source, earlier, shares, store)
    n_sequences, n_tokens = corpus.tally.totals.sizes[:2].tolist()
    return solve(settings, design, corpus, dev, checkpoint), (n_sequences, n_tokens)
