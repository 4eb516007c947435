"""The chain layer among PyTorch's own machinery: precision, compiling, workers and export."""

import copy
import pickle
import subprocess
import sys

import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from crfkit import InputError
from crfkit.nn import CRF

BIO = ["O", "B-X", "I-X", "B-Y", "I-Y"]
BACKENDS = pytest.mark.parametrize("backend", ["auto", "torch"])


class Model(torch.nn.Module):
    def __init__(self, backend="auto"):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.crf = torch.nn.Linear(8, 5), CRF(label_names=BIO, backend=backend)
        for parameter in self.crf.parameters():
            torch.nn.init.normal_(parameter)

    def forward(self, features, labels, mask=None):
        return self.crf(self.linear(features), labels, mask, "mean")


def example(n_rows=4, length=7):
    generator = torch.Generator().manual_seed(length)
    labels = torch.tensor([0, 1, 3])[torch.randint(3, (n_rows, length), generator=generator)]
    mask = torch.rand(n_rows, length, generator=generator) < 0.7
    return torch.randn(n_rows, length, 8, generator=generator), labels, mask


def with_gradients(loss, model):
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


@BACKENDS
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(backend, dtype):
    model, (features, labels, mask) = Model(backend), example()
    with torch.autocast("cpu", dtype):
        emissions = model.linear(features)
        loss, decoded = model.crf(emissions, labels, mask), model.crf.decode(emissions, mask)
    assert (emissions.dtype, loss.dtype) == (dtype, torch.float32)
    assert loss == model.crf(emissions.float(), labels, mask)
    assert torch.equal(decoded, model.crf.decode(emissions.float(), mask))
    assert all(x.isfinite().all() and x.any() for x in with_gradients(loss, model))
    model.to(dtype)(features.to(dtype), labels, mask).backward()
    assert model.crf.transitions.grad.dtype == dtype


@pytest.mark.parametrize(
    ("backend", "compiler"), [("auto", "inductor"), ("auto", "aot_eager"), ("torch", "aot_eager")]
)
def test_compiles_whole_and_for_any_length(backend, compiler):
    model = Model(backend)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    for length in (9, 12, 30):
        with torch._dynamo.config.patch(error_on_recompile=length > 9):
            found = with_gradients(compiled(*example(length=length)), model)
        assert_close(found, with_gradients(model(*example(length=length)), model))
    features, labels, mask = example()
    labels[2], mask[2] = 2, True
    with pytest.raises(InputError, match=r"row 2, position 0: .* 'I-X' cannot start"):
        compiled(features, labels, mask)
    torch.compiler.reset()


@BACKENDS
def test_every_method_compiles(backend):
    model, (features, labels, mask) = Model(backend), example()
    allowed = torch.nn.functional.one_hot(labels, 5).bool() | (torch.arange(5) == 0)
    extra = torch.randn(6, 5, 5)

    def answers(features):
        crf, emissions = model.crf, model.linear(features)
        scores = [
            crf(emissions, labels, mask, "none", transitions=extra),
            crf(emissions, allowed, mask),
            crf.marginals(emissions, mask),
            crf.entropy(emissions),
            crf.viterbi(emissions, mask).scores,
            crf.nbest(emissions, n=3).scores,
        ]
        return sum(x.square().sum() for x in scores), crf.decode(emissions), crf.sample(emissions)

    results = []
    for function in (answers, torch.compile(answers, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        total, *paths = function(features)
        results.append([*with_gradients(total, model), *paths])
    assert_close(*results, rtol=1e-4, atol=1e-4)
    torch.compiler.reset()


def test_torch_func_gives_gradients_by_row_and_a_hessian():
    layer, (features, labels, mask) = Model().crf, example()
    emissions = features[..., :5].clone().requires_grad_()

    def row_loss(*row):
        return layer(*(tensor[None] for tensor in row), reduction="sum")

    by_row = torch.func.vmap(torch.func.grad(row_loss))(emissions, labels, mask)
    assert_close(by_row, torch.autograd.grad(layer(emissions, labels, mask, "sum"), emissions)[0])
    hessian = torch.func.hessian(row_loss)(emissions[0], labels[0], mask[0])
    jacobian = torch.autograd.functional.jacobian(
        lambda row: layer.marginals(row[None], mask[:1])[0], emissions[0]
    )
    assert_close(hessian, jacobian)


@BACKENDS
def test_autograd_keeps_no_matrix_for_each_token(backend):
    emissions, sizes = torch.randn(8, 200, 100, requires_grad=True), {}

    def record(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        CRF(100, backend=backend)(emissions, torch.zeros(8, 200, dtype=torch.int64))
    assert emissions.nbytes <= sum(sizes.values()) < 15 * emissions.nbytes


def test_backward_twice_and_under_checkpointing():
    model = Model()
    expected = with_gradients(model(*example()), model)
    loss = torch.utils.checkpoint.checkpoint(model, *example(), use_reentrant=False)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close([loss, *(parameter.grad / 2 for parameter in model.parameters())], expected)


def test_constraints_survive_copying_and_the_meta_device():
    model = Model()
    with torch.device("meta"):
        loaded = CRF(label_names=BIO)
    loaded.to_empty(device="cpu").load_state_dict(model.crf.state_dict())
    emissions = example()[0][..., :5]
    for layer in (loaded, copy.deepcopy(model.crf), pickle.loads(pickle.dumps(model.crf))):
        assert torch.equal(layer.marginals(emissions), model.crf.marginals(emissions))


class Decoded(torch.utils.data.Dataset):
    layer = CRF(70)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        torch.set_num_threads(2)
        values = torch.Generator().manual_seed(index)
        return self.layer.decode(torch.randn(8, 400, 70, generator=values))


@pytest.mark.filterwarnings("ignore:.*worker processes")
def test_runs_in_workers_that_fork_after_its_threads_ran():
    expected = [Decoded()[index] for index in range(4)]
    loader = torch.utils.data.DataLoader(Decoded(), None, num_workers=2, timeout=120)
    assert_close(list(loader), expected)


def _distributed_step(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(Model())
    for _ in range(2):  # A parameter without a gradient fails only in the second step.
        model.zero_grad()
        features, labels, mask = (tensor[2 * rank : 2 * rank + 2] for tensor in example())
        model(features, labels, mask & (rank == 0)).backward()
    torch.save([parameter.grad for parameter in model.parameters()], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_average_gradients_though_one_has_no_tokens(tmp_path):
    torch.multiprocessing.spawn(_distributed_step, (tmp_path,), nprocs=2)
    model, (features, labels, mask) = Model(), example()
    mask[2:] = False
    expected = with_gradients(model(features, labels, mask), model)[1:]
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt", weights_only=True), expected)


class Decoder(Model):
    def forward(self, features, mask):
        emissions = self.linear(features)
        best = self.crf.viterbi(emissions, mask)
        return self.crf.decode(emissions), *best, self.crf.marginals(emissions, mask)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [True, False])
def test_decoding_exports_to_onnx_for_any_batch_and_length(dynamo, tmp_path):
    model, (features, _, mask) = Decoder().eval(), example()
    axes = {key: {0: "rows", 1: "positions"} for key in ["features", "mask"]}
    sizes = {"dynamic_shapes" if dynamo else "dynamic_axes": axes}
    path = tmp_path / "decoder.onnx"
    torch.onnx.export(
        model, (features, mask.long()), path, input_names=[*axes], dynamo=dynamo, **sizes
    )
    session = onnxruntime.InferenceSession(path)
    for shape in [(4, 7), (1, 1), (3, 2), (9, 150)]:
        features, _, mask = example(*shape)
        mask[1:2] = False
        found = session.run(None, {"features": features.numpy(), "mask": mask.long().numpy()})
        assert_close(
            [*map(torch.from_numpy, found)], [*model(features, mask)], rtol=1e-4, atol=1e-4
        )


def test_without_pytorch_the_error_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import crfkit; crfkit.chain; crfkit.nn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "crfkit.nn: this needs torch: pip install 'crfkit[torch]'" in done.stderr


@pytest.mark.parametrize("reduction", ["token_mean", "mean", "none"])
def test_each_backward_pass_has_gradients_of_its_own(reduction):
    model, (features, labels, mask) = Model(), example()
    loss = model.crf(model.linear(features), labels, mask, reduction).sum()

    def gradient(factor):
        return torch.autograd.grad(factor * loss, model.crf.transitions, retain_graph=True)[0]

    first = gradient(1)
    expected = first.clone()
    first.zero_()
    assert torch.equal(gradient(1), expected)
    assert torch.equal(gradient(-2), -2 * expected)
    assert expected.any()
    assert not gradient(0).any()


def test_an_exported_loss_has_the_right_gradients():
    model, inputs = Model(), example()
    exported = torch.export.export(model, inputs).module()
    assert_close(with_gradients(exported(*inputs), exported), with_gradients(model(*inputs), model))


@pytest.mark.parametrize("shape", [(2, 3, 4), (16, 64, 73)])
def test_forward_mode_agrees_with_backward(shape):
    crf, emissions = CRF(shape[2]).requires_grad_(False), torch.randn(shape)
    direction = torch.randn(shape)
    expected = (crf.marginals(emissions) * direction).sum((1, 2))
    assert_close(
        torch.func.jvp(crf.log_partition, (emissions,), (direction,))[1],
        expected,
        atol=1e-4,
        rtol=0,
    )
    with torch.autograd.forward_ad.dual_level():
        dual = crf.log_partition(torch.autograd.forward_ad.make_dual(emissions, direction))
        assert_close(
            torch.autograd.forward_ad.unpack_dual(dual).tangent, expected, atol=1e-4, rtol=0
        )


def test_a_vectorised_jacobian():
    crf, emissions = CRF(3), torch.randn(2, 3, 3)
    jacobian = torch.autograd.functional.jacobian
    assert_close(
        jacobian(crf.marginals, emissions, vectorize=True), jacobian(crf.marginals, emissions)
    )


def test_sampling_compiles_for_any_count():
    sample = torch.compile(CRF(3).sample, fullgraph=True, backend="aot_eager")
    assert [sample(torch.zeros(2, 4, 3), n=n).shape[1] for n in (2, 3, 5)] == [2, 3, 5]


@pytest.mark.parametrize("shape", [(1, 7), (4, 1)])
def test_an_example_that_would_fix_a_dynamic_axis_is_refused(shape):
    (features, _, mask), axes = example(*shape), {0: "rows", 1: "positions"}
    with pytest.raises(torch.onnx.OnnxExporterError, match="example of 2 or more rows"):
        torch.onnx.export(Decoder().eval(), (features, mask), dynamic_shapes=(axes, axes))
