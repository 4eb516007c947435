"""One contract for every back end of `crfkit.nn.CRF`, against enumeration and pytorch-crf."""

import itertools
import math
import re

import naive_layer
import pytest
import torch
import torchcrf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from crfkit import InputError, NoLegalPathError
from crfkit.nn import CRF, first_piece_mask

BIO = ["O", "B-X", "I-X", "B-Y", "I-Y"]


@pytest.fixture(params=["auto", "torch"])
def backend(request):
    torch.manual_seed(0)
    return request.param


def randomised(layer, scale=1.0):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=scale)
    return layer


class Case:
    """A small batch with holes, masked NaN, -inf and constraints. Label 0 is never barred."""

    def __init__(self, seed, backend, dtype, regime, is_varying):
        torch.manual_seed(seed)
        n_rows, length, n_labels = (int(torch.randint(1, top, ())) for top in (4, 6, 5))
        barred = torch.rand(n_labels + 2, n_labels) < 0.3 * (seed % 2)
        barred[0, 0] = barred[-2:, 0] = False
        rules = {
            "forbidden": barred[:-2],
            "forbidden_start": barred[-2],
            "forbidden_end": barred[-1],
        }
        self.layer = randomised(CRF(n_labels, backend=backend, **rules).to(dtype))
        self.mask = torch.rand(n_rows, length) < 0.7
        emissions = torch.randn(n_rows, length, n_labels, dtype=dtype)
        if regime == "ties":
            emissions = emissions.sign() * 10_000
        else:
            emissions *= regime
        emissions[..., 1:][torch.rand(n_rows, length, n_labels - 1) < 0.15] = -math.inf
        emissions[~self.mask] = math.nan
        self.emissions = emissions.requires_grad_()
        self.inputs = [self.emissions, *self.layer.parameters()]
        self.options, varying = {"mask": self.mask}, [None] * n_rows
        if is_varying:
            varying = torch.randn(n_rows, length - 1, n_labels, n_labels, dtype=dtype)
            varying[~self.mask[:, 1:] | (self.mask.cumsum(1)[:, 1:] == 1)] = math.nan
            self.options["transitions"] = varying.requires_grad_()
            self.inputs.append(varying)
        layer = self.layer
        parameters = layer.transitions, layer.start_transitions, layer.end_transitions
        scores = [
            parameter.masked_fill(flags, -math.inf)
            for parameter, flags in zip(parameters, rules.values(), strict=True)
        ]
        self.rows = [
            naive_layer.enumerate_row(self.emissions[b], *scores, self.mask[b], varying[b])
            for b in range(n_rows)
        ]
        self.tolerance = 2e-5 if dtype == torch.float32 else 1e-9

    def check(self, found, expected):
        """Values, and gradients under weights of both signs."""
        close = {"rtol": self.tolerance, "atol": self.tolerance, "check_dtype": False}
        assert found.dtype == self.emissions.dtype
        assert_close(found, expected, **close)
        weights = torch.randn_like(found)
        anchor = 0 * self.layer.transitions.sum()  # An empty batch's oracle has no graph.
        gradients = [
            torch.autograd.grad(
                (values * weights).sum() + anchor,
                self.inputs,
                retain_graph=True,
                materialize_grads=True,
            )
            for values in (found, expected)
        ]
        assert_close(*gradients, **close)
        assert not gradients[0][0][~self.mask].any()


cases = given(
    seed=st.integers(0, 10**6),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    regime=st.sampled_from([1, 30, 10_000, "ties"]),
    is_varying=st.booleans(),
)


@cases
def test_loss(backend, seed, dtype, regime, is_varying):
    case = Case(seed, backend, dtype, regime, is_varying)
    labels, losses = torch.randint(-200, 200, case.mask.shape), []
    for b, (paths, scores) in enumerate(case.rows):
        chosen = int(torch.randint(len(paths), ()))
        labels[b, case.mask[b]] = paths[chosen]
        losses.append(-scores.log_softmax(0)[chosen])
    losses = torch.stack(losses)
    expected = {
        "none": losses,
        "sum": losses.sum(),
        "mean": losses.mean(),
        "token_mean": losses.sum() / max(case.mask.sum(), 1),
    }
    for reduction, value in expected.items():
        case.check(case.layer(case.emissions, labels, reduction=reduction, **case.options), value)
    skipping = labels.masked_fill(~case.mask, -100)
    loss = case.layer(case.emissions, skipping, **case.options | {"mask": None})
    case.check(loss, expected["token_mean"])
    case.check(
        case.layer(case.emissions, labels, reduction="none", **case.options).sum(), losses.sum()
    )


@cases
def test_partial_labels(backend, seed, dtype, regime, is_varying):
    case = Case(seed, backend, dtype, regime, is_varying)
    allowed = torch.rand(case.emissions.shape) < 0.5
    allowed[..., 0] = case.mask
    losses = []
    for b, (paths, scores) in enumerate(case.rows):
        fits = allowed[b, case.mask[b]].gather(1, paths.T).all(0)
        losses.append(scores.logsumexp(0) - scores[fits].logsumexp(0))
    found = case.layer(case.emissions, allowed, reduction="none", **case.options)
    case.check(found, torch.stack(losses))


@cases
def test_log_partition_marginals_and_entropy(backend, seed, dtype, regime, is_varying):
    case = Case(seed, backend, dtype, regime, is_varying)
    n_labels = case.layer.num_labels
    expected = {
        "log_partition": [scores.logsumexp(0) for _, scores in case.rows],
        "entropy": [naive_layer.entropy(scores) for _, scores in case.rows],
        "marginals": [
            naive_layer.marginals(*row, kept, n_labels)
            for row, kept in zip(case.rows, case.mask, strict=True)
        ],
    }
    for name, rows in expected.items():
        case.check(getattr(case.layer, name)(case.emissions, **case.options), torch.stack(rows))


@cases
def test_decode_and_nbest(backend, seed, dtype, regime, is_varying):
    case = Case(seed, backend, dtype, regime, is_varying)
    labels, scores = case.layer.viterbi(case.emissions, **case.options)
    ranked = case.layer.nbest(case.emissions, n=4, **case.options)
    assert torch.equal(labels, case.layer.decode(case.emissions, **case.options))
    assert (labels[~case.mask] == -100).all()
    best = []
    for b, (paths, all_scores) in enumerate(case.rows):
        top = all_scores.sort(descending=True).values[:4]
        found = ranked.labels[b][:, case.mask[b]]
        indices = [paths.tolist().index(path) for path in found[: len(top)].tolist()]
        assert len(set(indices)) == len(top)
        assert_close(all_scores[indices], top, rtol=0, atol=2e-5)
        assert_close(ranked.scores[b, : len(top)], top.to(dtype))
        assert (ranked.scores[b, len(top) :] == -math.inf).all()
        assert (ranked.labels[b, len(top) :] == -100).all()
        best.append(all_scores[paths.tolist().index(labels[b, case.mask[b]].tolist())])
        assert best[-1] >= top[0] - 2e-5
    case.check(scores, torch.stack(best))


@settings(max_examples=25)
@cases
def test_samples_follow_the_distribution(backend, seed, dtype, regime, is_varying):
    case = Case(seed, backend, dtype, regime, is_varying)
    samples = case.layer.sample(case.emissions, n=3000, **case.options)
    assert (samples.mT[~case.mask] == -100).all()
    for b, (paths, scores) in enumerate(case.rows):
        counts = (samples[b][:, None, case.mask[b]] == paths).all(2).sum(0)
        assert counts.sum() == 3000
        assert_close(counts.double() / 3000, scores.softmax(0), rtol=0, atol=0.04)


def test_sampling_follows_the_seed(backend):
    layer, emissions = CRF(5, backend=backend), torch.zeros(2, 30, 5)
    draws = [layer.sample(emissions, generator=torch.Generator().manual_seed(s)) for s in (1, 1, 2)]
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])


@pytest.mark.parametrize("shape", [(5, 17, 9), (3, 12, 23), (8, 400, 73), (2, 20, 500), (4, 2, 1)])
def test_agrees_with_pytorch_crf_and_loads_its_checkpoint(backend, shape):
    peer = randomised(torchcrf.CRF(shape[2], batch_first=True)).double()
    layer = CRF(shape[2], backend=backend)
    layer.load_state_dict(peer.state_dict())
    emissions, labels = 3 * torch.randn(shape), torch.randint(shape[2], shape[:2])
    mask = torch.arange(shape[1]) < torch.randint(1, shape[1] + 1, (shape[0], 1))
    wide = emissions.double().requires_grad_()
    expected = -peer(wide, labels, mask, "sum")
    loss = layer(emissions.requires_grad_(), labels, mask, "sum")
    assert_close(loss, expected.float())
    assert_close(
        torch.autograd.grad(loss, [emissions, *layer.parameters()]),
        torch.autograd.grad(expected, [wide, *peer.parameters()]),
        rtol=1e-4,
        atol=2e-5,
        check_dtype=False,
    )
    decoded = layer.decode(emissions, mask)
    assert [row[row >= 0].tolist() for row in decoded] == peer.decode(wide, mask)


@pytest.mark.parametrize("name", ["marginals", "entropy"])
def test_back_ends_agree_on_a_batch_that_is_split_and_recomputed(name):
    torch.manual_seed(0)
    layer = randomised(CRF(70))
    emissions, mask = torch.randn(7, 150, 70, requires_grad=True), torch.rand(7, 150) < 0.9
    results = []
    for layer.backend in ("auto", "torch"):
        values = getattr(layer, name)(emissions, mask)
        results.append([values, torch.autograd.grad(values.square().sum(), layer.transitions)])
    assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["loss", "marginals", "entropy"])
def test_first_and_second_derivatives_match_finite_differences(backend, name):
    layer = CRF(label_names=BIO[:3], backend=backend).double()
    mask, labels = torch.tensor([[0, 1, 0, 1, 1], [0] * 5]), torch.tensor([[2, 1, 0, 2, 0]] * 2)

    def answer(emissions, transitions):
        del layer.transitions
        layer.transitions = transitions
        return (
            layer(emissions, labels, mask)
            if name == "loss"
            else getattr(layer, name)(emissions, mask)
        )

    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(2, 5, 3), (3, 3)]]
    assert torch.autograd.gradcheck(answer, inputs)
    assert torch.autograd.gradgradcheck(answer, inputs)


def test_a_path_that_underflows_and_wins_later_is_found(backend):
    layer = CRF(2, forbidden=~torch.eye(2, dtype=torch.bool), backend=backend)
    emissions = torch.zeros(1, 61, 2)
    emissions[0, :30, 1] = emissions[0, 30:, 0] = -50
    assert_close(layer.log_partition(emissions), torch.tensor([-1500.0]))
    assert (layer.marginals(emissions)[..., 1] == 1).all()


def test_the_log_of_a_tiny_marginal_has_the_right_gradient(backend):
    emissions = torch.tensor([[[0.0, -45.0], [0.0, 1.0]]], requires_grad=True)
    CRF(2, backend=backend).marginals(emissions)[0, 0, 1].log().backward()
    assert_close(emissions.grad, torch.tensor([[[-1.0, 1.0], [0.0, 0.0]]]))


@pytest.mark.parametrize(
    "dtype",
    [
        torch.uint8,
        torch.uint16,
        torch.int32,
        torch.int64,
        torch.half,
        torch.bfloat16,
        torch.float64,
    ],
)
def test_a_mask_of_any_type(backend, dtype):
    layer, emissions = randomised(CRF(4, backend=backend)), torch.randn(3, 6, 4)
    mask, labels = torch.rand(3, 6) < 0.6, torch.randint(4, (3, 6), dtype=torch.int16)
    assert layer(emissions, labels, mask.to(dtype)) == layer(emissions, labels, mask)
    assert torch.equal(layer.decode(emissions, mask.to(dtype)), layer.decode(emissions, mask))


def test_any_memory_order(backend):
    layer = randomised(CRF(4, backend=backend))
    emissions, labels = torch.randn(4, 6, 6).permute(2, 1, 0)[::2], torch.randint(4, (6, 3)).T
    mask = (torch.arange(6) != 2).expand(3, 6)
    tidy = [tensor.contiguous() for tensor in (emissions, labels, mask)]
    assert layer(emissions, labels, mask) == layer(*tidy)


def test_transitions_by_position_may_be_shared_by_the_rows(backend):
    layer, emissions, extra = CRF(4, backend=backend), torch.randn(3, 4, 4), torch.randn(3, 4, 4)
    expected = layer.marginals(emissions, transitions=extra.expand(3, -1, -1, -1))
    assert_close(layer.marginals(emissions, transitions=extra), expected)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (0, 0, 3)])
@pytest.mark.parametrize("is_varying", [False, True])
def test_empty_batches(backend, shape, is_varying):
    layer, emissions = CRF(3, backend=backend), torch.zeros(shape, requires_grad=True)
    options = {"transitions": torch.zeros(max(shape[1] - 1, 0), 3, 3)} if is_varying else {}
    loss = layer(emissions, torch.zeros(shape[:2], dtype=torch.int64), **options)
    rest = layer.entropy(emissions, **options).sum() + layer.marginals(emissions, **options).sum()
    (loss + rest).backward()
    assert loss == rest == 0
    assert not layer.transitions.grad.any()
    assert layer.viterbi(emissions, **options).labels.shape == shape[:2]
    assert layer.nbest(emissions, n=2, **options).scores.shape == (shape[0], 2)
    assert layer.sample(emissions, n=2, **options).shape == (shape[0], 2, shape[1])


@pytest.mark.parametrize(
    ("names", "scheme"),
    [
        (BIO, "BIO"),
        (dict(enumerate(BIO)), "BIO"),
        (["[PAD]", *BIO], "BIO"),
        (["O", "B-X", "I-X", "E-X", "S-X"], "BIOES"),
        (["O", "B-X", "I-X", "L-X", "U-X"], "BILOU"),
        (list("BMES"), "BMES"),
        (["O", "I-X", "I-Y"], None),
        (["O", "B-X", "I-X", "E-X"], None),
        (["NOUN", "VERB"], None),
    ],
)
def test_names_show_the_scheme(names, scheme):
    assert CRF(label_names=names).scheme == scheme
    assert CRF(label_names=names, scheme="none").scheme is None


@pytest.mark.parametrize(
    ("names", "pattern"),
    [("OBI", "(O|BI*)*"), ("OBIES", "(O|S|BI*E)*"), ("BMES", "(S|BM*E)*")],
)
def test_a_scheme_allows_just_the_well_formed_paths(backend, names, pattern):
    layer = CRF(label_names=list(names), backend=backend)
    every = map("".join, itertools.product(names, repeat=4))
    expected = {path for path in every if re.fullmatch(pattern, path)}
    found = layer.nbest(torch.zeros(1, 4, len(names)), n=700).labels[0].tolist()
    assert {"".join(names[i] for i in path) for path in found if path[0] >= 0} == expected
    loss = layer(torch.zeros(1, 4, len(names)), torch.tensor(found[:1]), reduction="sum")
    assert loss.item() == pytest.approx(math.log(len(expected)))


@pytest.mark.parametrize("n_rows", [2, 3000])  # The second is divided among threads.
@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ([0, 9, 0, 5, 0, 0], "position 3: the label 5 is not between 0 and 4"),
        ([0, 9, 0, -1, 0, 0], "position 3: the label -1 is not between"),
        ([0, 9, 2**32, 0, 0, 0], "position 2: the label 4294967296 is not"),
        ([0, 9, -100, 0, 0, 0], "position 2: the label is -100 .*first_piece_mask"),
        ([0, 1, 2, 0, 0, 0], "position 2: .* forbidden: the label 'I-X' cannot follow 'O'"),
        ([4, 0, 0, 0, 0, 0], "position 0: .* 'I-Y' cannot start"),
        ([0, 0, 0, 0, 0, 3], "position 5: .* 'B-Y' cannot end"),
        ([0, 0, 0, 0, 1, 0], "position 4: .* 'B-X' has an emission of -inf"),
    ],
)
def test_bad_labels_are_placed(backend, n_rows, gold, message):
    layer = CRF(label_names=BIO, forbidden_end=torch.arange(5) == 3, backend=backend)
    emissions, labels = torch.randn(n_rows, 6, 5), torch.zeros(n_rows, 6, dtype=torch.int64)
    emissions[:, 4, 1], labels[-1] = -math.inf, torch.tensor(gold)
    with pytest.raises(InputError, match=f"^row {n_rows - 1}, {message}"):
        layer(emissions, labels, (torch.arange(6) != 1).expand(n_rows, 6))


@pytest.mark.parametrize(
    "name", ["decode", "viterbi", "nbest", "sample", "marginals", "entropy", "log_partition"]
)
def test_bad_scores_are_placed(backend, name):
    layer, mask = CRF(label_names=BIO, backend=backend), (torch.arange(4) > 0).expand(2, 4)
    method = getattr(layer, name)
    for value in (math.nan, math.inf):
        emissions = torch.zeros(2, 4, 5)
        emissions[1, 2, 4] = value
        with pytest.raises(InputError, match=f"row 1, position 2: an emission is {value}"):
            method(emissions, mask)
    emissions[1, 1, 1:], emissions[1, 2, :4], emissions[1, 2, 4] = -math.inf, -math.inf, 0
    with pytest.raises(NoLegalPathError, match="row 1, position 2: no legal path"):
        method(emissions, mask)
    with pytest.raises(InputError, match=r"row 0, position 0: the mask is -10000"):
        method(torch.zeros(2, 4, 5), -10_000.0 * ~mask)
    layer.transitions.data[0, 1] = math.nan
    with pytest.raises(InputError, match="a transition is nan"):
        method(torch.zeros(2, 4, 5))


def test_a_position_with_no_allowed_label_is_placed(backend):
    allowed = torch.ones(2, 3, 4, dtype=torch.bool)
    allowed[1, 2] = False
    with pytest.raises(NoLegalPathError, match=r"row 1, position 2: .* allowed labels"):
        CRF(4, backend=backend)(torch.zeros(2, 3, 4), allowed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"emissions": torch.zeros(3, 4)}, r"\(rows, positions, 4\), not \(3, 4\)"),
        ({"emissions": torch.zeros(2, 3, 5)}, r"\(rows, positions, 4\), not \(2, 3, 5\)"),
        ({"emissions": torch.zeros(2, 3, 4).long()}, "tensor of floats, not torch.int64"),
        (
            {"labels": torch.zeros(3, 2).long()},
            r"labels must have the shape \(2, 3\), not \(3, 2\)",
        ),
        ({"labels": torch.zeros(2, 3)}, "labels must be integers"),
        ({"labels": torch.zeros(2, 3, 4)}, "booleans"),
        ({"labels": [[0] * 3] * 2}, "labels must be a tensor"),
        ({"labels": torch.ones(2, 3, 3).bool()}, r"allowed labels must have the shape \(2, 3, 4\)"),
        ({"mask": torch.ones(3)}, r"mask must have the shape \(2, 3\)"),
        ({"mask": torch.ones(2, 3, device="meta")}, "are on meta and cpu"),
        (
            {"transitions": torch.zeros(2, 3, 4, 4)},
            r"transitions must have the shape \((2, )?2, 4, 4\)",
        ),
        ({"reduction": "max"}, "reduction must be one of"),
    ],
)
def test_bad_arguments(change, message):
    good = {"emissions": torch.zeros(2, 3, 4), "labels": torch.zeros(2, 3).long()}
    with pytest.raises(InputError, match=message):
        CRF(4)(**good | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "num_labels must be"),
        ({"num_labels": 10**9}, "num_labels must be"),
        ({"num_labels": 3, "label_names": BIO}, "5 label_names for 3"),
        ({"label_names": set(BIO)}, "in order"),
        ({"label_names": {"O": 0, "B-X": 1}}, "map each index"),
        ({"num_labels": 3, "scheme": "BIO"}, "needs label_names"),
        ({"label_names": BIO, "scheme": "BMES"}, "'I-X' does not belong"),
        ({"num_labels": 2, "forbidden": [[0, 1], [1, 0]]}, "must be booleans"),
        ({"num_labels": 2, "backend": "jax"}, "backend must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        CRF(**options)


def test_first_piece_mask():
    rows = [[None, 0, 0, 1, None, 1, 1], [None, 0, 1, 1, 1, None, None]]
    expected = torch.tensor([[0, 1, 0, 1, 0, 1, 0], [0, 1, 1, 0, 0, 0, 0]]).bool()
    numbers = torch.tensor([[-1 if word is None else word for word in row] for row in rows])
    for form in (rows, numbers, numbers.numpy()):
        assert torch.equal(first_piece_mask(form), expected)
    assert torch.equal(first_piece_mask(rows[0]), expected[0])
    with pytest.raises(InputError, match="one length"):
        first_piece_mask([[0, 1], [0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("position", [0, 1])
def test_a_position_of_the_lowest_float_changes_no_probability(backend, dtype, position):
    crf, plain = CRF(3, backend=backend).to(dtype), torch.randn(1, 3, 3, dtype=dtype)
    for weights in crf.parameters():
        torch.nn.init.normal_(weights)
    plain[0, position] = 0
    lowest, labels = plain.clone(), torch.tensor([[0, 2, 1]])
    lowest[0, position] = torch.finfo(dtype).min
    allowed = torch.nn.functional.one_hot(labels).bool()
    for call in (
        lambda e: crf(e, labels),
        lambda e: crf(e, allowed),
        crf.marginals,
        crf.entropy,
        crf.decode,
    ):
        assert_close(call(lowest), call(plain))


def test_the_lowest_float_as_a_transition_leaves_gradients_finite(backend):
    crf = CRF(3, backend=backend).double()
    crf.transitions.data[:, 1] = crf.transitions.data[1, 0] = torch.finfo(torch.float64).min
    crf.entropy(torch.zeros(1, 3, 3).double()).backward()
    assert crf.transitions.grad.isfinite().all()


def test_a_marginal_of_zero_does_not_spoil_the_gradient_of_other_logs(backend):
    crf = CRF(label_names=["O", "B-X", "I-X"], backend=backend)
    emissions = (40 * torch.randn(4, 9, 3)).requires_grad_()
    logs = crf.marginals(emissions).log()
    assert logs.isinf().any()
    logs.max(2)[0].sum().backward()
    assert emissions.grad.isfinite().all()
