"""The adapter for pytorch-crf, beside the original."""

import subprocess
import sys

import pytest
import torch
import torchcrf
from hypothesis import given
from hypothesis import strategies as st

from crfkit.compat.torchcrf import CRF


def case(seed, shape, batch_first):
    torch.manual_seed(seed)
    theirs, ours = torchcrf.CRF(shape[2], batch_first), CRF(shape[2], batch_first)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    mask = torch.arange(shape[1]) < torch.randint(1, shape[1] + 1, (shape[0], 1))
    tensors = torch.randn(shape), torch.randint(shape[2], shape[:2]), mask
    return theirs, ours, *(x if batch_first else x.transpose(0, 1).contiguous() for x in tensors)


@given(
    st.integers(0, 999),
    st.tuples(st.integers(1, 4), st.integers(1, 7), st.integers(1, 10)),
    st.booleans(),
    st.sampled_from(["sum", "none", "mean", "token_mean"]),
    st.sampled_from([None, torch.bool, torch.uint8]),
)
@pytest.mark.filterwarnings("ignore:where received a uint8")
def test_the_same_likelihood_gradients_and_tags(seed, shape, batch_first, reduction, mask_type):
    *layers, emissions, tags, mask = case(seed, shape, batch_first)
    mask, results = mask_type and mask.to(mask_type), []
    for layer in layers:
        value = layer(emissions.requires_grad_(), tags, mask, reduction)
        inputs = [emissions, *layer.parameters()]
        results.append([value, *torch.autograd.grad(value.sum(), inputs, materialize_grads=True)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)
    assert layers[0].decode(emissions, mask) == layers[1].decode(emissions, mask)


def test_the_same_start_and_private_methods():
    states = [(torch.manual_seed(0), make(4).state_dict())[1] for make in (torchcrf.CRF, CRF)]
    torch.testing.assert_close(*states)
    theirs, ours, emissions, tags, mask = case(0, (3, 5, 4), False)
    assert repr(ours) == repr(theirs)
    for name, *more in ("_compute_score", tags), ("_compute_normalizer",), ("_viterbi_decode",):
        results = [getattr(layer, name)(emissions, *more, mask) for layer in (theirs, ours)]
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_subclass_s_methods_are_used(batch_first):
    *layers, emissions, tags, mask = case(0, (3, 5, 4), batch_first)
    for layer in layers:
        layer._compute_score = lambda emissions, tags, mask: (tags * mask).sum(0)
        layer._viterbi_decode = lambda emissions, mask: mask.sum(0).tolist()
    torch.testing.assert_close(*(layer(emissions, tags, mask, "token_mean") for layer in layers))
    assert layers[0].decode(emissions, mask) == layers[1].decode(emissions, mask)


def test_a_mask_with_holes_gives_what_the_kept_positions_do():
    theirs, ours, emissions, tags, _ = case(1, (1, 6, 3), False)
    kept = torch.tensor([0, 1, 0, 1, 1, 0]).bool()
    tags[~kept] = -100
    expected = theirs(emissions[kept], tags[kept])
    torch.testing.assert_close(ours(emissions, tags, kept[:, None]), expected)
    assert ours.decode(emissions, kept[:, None]) == theirs.decode(emissions[kept])


def test_wrong_shapes_are_reported_in_the_callers_order():
    _, ours, emissions, tags, _ = case(0, (2, 5, 3), False)
    with pytest.raises(ValueError, match=r"not \(5, 2, 3\) and \(2, 5\)"):
        ours(emissions, tags.T)
    with pytest.raises(ValueError, match="reduction"):
        ours(emissions, tags, reduction="max")


def test_a_module_that_was_saved_whole_opens_as_the_adapter(tmp_path):
    theirs, _, emissions, _, _ = case(0, (2, 5, 3), True)
    torch.save((theirs, emissions), tmp_path / "whole")
    script = """import torch, crfkit.compat; crfkit.compat.install("torchcrf")
layer, emissions = torch.load("whole", weights_only=False)
print(type(layer).__module__, layer.decode(emissions))"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == f"crfkit.compat.torchcrf {theirs.decode(emissions)}\n"
