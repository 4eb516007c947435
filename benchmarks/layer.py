"""The PyTorch layer beside pytorch-crf, linear-crf-torch and torch-struct, and the BiLSTM-CRF."""

import json
import time
import warnings
from pathlib import Path

import corpora
from measure import in_turns, process, row

SHAPES = [(32, 128, 9), (32, 40, 23), (16, 256, 73), (1, 20, 9), (1, 20, 500), (8, 40, 500)]
OTHER_SHAPES = [(8, 64, 5), (128, 30, 17), (64, 512, 37), (1, 2000, 13)]
_STRUCT_CELLS = 1 << 27  # torch-struct holds B T K³ values.


def contenders(shape, is_ragged):
    """For each library, a loss and a decoder of the same scores; and the tensors with gradients."""
    import linear_crf
    import torch
    import torch_struct
    import torchcrf

    import crfkit.nn

    torch.manual_seed(0)
    n_rows, length, n_labels = shape
    emissions = torch.randn(shape, requires_grad=True)
    labels = torch.randint(n_labels, shape[:2])
    lengths = torch.randint(length // 4 + 1 if is_ragged else length, length + 1, (n_rows,))
    lengths[0] = length
    mask = torch.arange(length) < lengths[:, None]
    peer, linear = torchcrf.CRF(n_labels, True), linear_crf.LinearCRF(n_labels, True)
    ours = crfkit.nn.CRF(n_labels)
    ours.load_state_dict(peer.state_dict())
    start, end, steps = peer.start_transitions, peer.end_transitions, peer.transitions
    linear.load_state_dict({"starts": start, "ends": end, "transitions": steps})

    def struct():
        is_last = torch.arange(length) == lengths[:, None] - 1
        nodes = emissions + is_last[..., None] * end
        edges = nodes[:, 1:, :, None] + steps.T  # Its order is (to, from).
        edges[:, 0] += (nodes[:, 0] + start)[:, None]
        with warnings.catch_warnings(action="ignore"):
            return torch_struct.LinearChainCRF(edges, lengths), edges

    def struct_loss():
        chain, edges = struct()
        pairs = labels[:, 1:] * n_labels + labels[:, :-1]
        gold = edges.flatten(2).gather(2, pairs[..., None])[..., 0] * mask[:, 1:]
        return (chain.partition.sum() - gold.sum()) / mask.sum()

    def struct_decode():
        with torch.enable_grad():
            parts = struct()[0].argmax
        return torch.cat([parts[:, :1].sum(2), parts.sum(3)], 1).argmax(2)

    calls = {
        "pytorch-crf": (
            lambda: -peer(emissions, labels, mask, "token_mean"),
            lambda: peer.decode(emissions, mask),
        ),
        "linear-crf-torch": (
            lambda: linear(emissions, labels, mask),
            lambda: linear.decode(emissions, mask),
        ),
        "torch-struct": (struct_loss, struct_decode),
        "crfkit": (lambda: ours(emissions, labels, mask), lambda: ours.decode(emissions, mask)),
    }
    if n_rows * length * n_labels**3 > _STRUCT_CELLS:
        del calls["torch-struct"]
    for name, (loss, decode) in calls.items():
        assert torch.allclose(loss(), calls["crfkit"][0](), rtol=1e-4), name
        best, expected = decode(), ours.decode(emissions, mask)
        same = sum(
            int((torch.as_tensor(a)[:n] == b[:n]).sum())
            for a, b, n in zip(best, expected, lengths, strict=True)
        )
        assert same >= 0.999 * mask.sum(), name  # Rounding can break a near tie either way.
    return calls, [emissions, *peer.parameters(), *linear.parameters(), *ours.parameters()]


def compare_shape(shape, is_ragged=False):
    import torch

    calls, leaves = contenders(shape, is_ragged)

    def clear():
        for leaf in leaves:
            leaf.grad = None

    learning = {name: lambda loss=loss: loss().backward() for name, (loss, _) in calls.items()}
    decoding = {name: decode for name, (_, decode) in calls.items()}
    for work, timed in (("loss", learning), ("decode", decoding)):
        with torch.set_grad_enabled(work == "loss"):
            times = in_turns(timed, clear)
        ours = times.pop("crfkit")
        first = times.pop("pytorch-crf")
        peers = [times.get(name) for name in ("linear-crf-torch", "torch-struct")]
        cells = [f"{peer:,.2f} ms ({peer / ours:.1f}x)" if peer else "too large" for peer in peers]
        row(
            f"{work}, {shape}{', ragged' * is_ragged}",
            f"{first:,.2f} ms",
            f"{ours:.3f} ms",
            f"{first / ours:.1f}x",
            *cells,
        )


def layer_speed(data):
    for shape in SHAPES:
        compare_shape(shape)
    for shape in OTHER_SHAPES:
        compare_shape(shape, is_ragged=shape[0] > 1)


def bilstm(data):
    for work, options in (("words and parts of speech", ()), ("words alone", ("--columns", "0"))):
        train = process(
            "crfkit", "train", "train.txt", "--model", "bilstm-crf", "-o", "m.crf", *options
        )
        f1 = json.loads(process("crfkit", "eval", "m.crf", "test.txt", "--json").output)["f1"]
        tag = process("crfkit", "tag", "m.crf", "train.txt", repeats=3)
        size = Path("m.crf").stat().st_size / 1e6
        process("crfkit", "train", "train.txt", "-o", "linear.crf", *options)
        linear = json.loads(process("crfkit", "eval", "linear.crf", "test.txt", "--json").output)
        row(
            work,
            f"{f1:.2%}",
            f"{train.seconds:.0f} s",
            f"{train.megabytes:.0f} MiB",
            f"{size:.1f} MB",
            f"{tag.seconds:.1f} s",
            f"{linear['f1']:.2%}",
        )


def bilstm_step(data):
    """The CRF's share of real training steps, by hooks around its forward and backward passes."""
    import torch
    import torchcrf

    from crfkit.models.examples import training_examples
    from crfkit.models.settings import NetworkSettings
    from crfkit.nn.bilstm.training import prepare

    class Peer(torchcrf.CRF):
        def forward(self, emissions, labels, mask, reduction):
            return -super().forward(emissions, labels.long(), mask, reduction)

    class Timed(torch.nn.Module):
        def __init__(self, crf):
            super().__init__()
            self.crf, self.seconds = crf, 0.0

        def start(self, *_):
            self.seconds -= time.perf_counter()

        def stop(self, *_):
            self.seconds += time.perf_counter()

        def forward(self, emissions, *others):
            self.start()
            losses = self.crf(emissions, *others)
            self.stop()
            losses.register_hook(self.start)
            emissions.register_hook(self.stop)
            return losses

    rows = corpora.read("train.txt")
    X, y = [[r[:-1] for r in s] for s in rows], [[r[-1] for r in s] for s in rows]
    for name in ("crfkit", "pytorch-crf"):
        tagger, learner = prepare(NetworkSettings(), training_examples(X, y, None, "auto"))
        batches, network = learner.batches(), tagger.network
        learner.step(batches[0])
        network.crf = Timed(network.crf if name == "crfkit" else Peer(len(tagger.labels), True))
        started = time.perf_counter()
        for batch in batches:
            learner.step(batch)
        step, crf = (
            1000 * s / len(batches) for s in (time.perf_counter() - started, network.crf.seconds)
        )
        row(name, f"{step:.1f} ms", f"{crf:.2f} ms", f"{crf / step:.1%}")
