"""PyTorch's other features keep working with the overrides in place."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from .checks import (
    DEVICE,
    EXACT,
    ON_GPU,
    TYPES,
    F,
    cmpshim,
    counts,
    error_of,
    left_to_pytorch,
    normal,
    on_our_kernels,
    stock,
    torch,
)

pytestmark = pytest.mark.every_release


def make_block(dtype="float32"):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            nn = torch.nn
            self.norms = nn.Sequential(nn.GroupNorm(2, 40), nn.BatchNorm1d(40), nn.LayerNorm(32), nn.RMSNorm(32, 1e-5))
            self.qkv = nn.Linear(32, 96)
            self.activations = nn.Sequential(nn.GELU(), nn.SiLU(inplace=True), nn.Softsign(), nn.Tanh())

        def forward(self, x):
            q, k, v = self.qkv(self.norms(x)).view(-1, 40, 3, 2, 16).permute(2, 0, 3, 1, 4)
            x = x + self.activations(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
            return F.interpolate(x, scale_factor=2.0, mode="linear").softmax(-1)

    return Block().to(DEVICE, getattr(torch, dtype)).eval(), normal((2, 40, 32), dtype)


def exact_output(block, x):
    with torch.no_grad():
        return copy.deepcopy(block).double()(x.double())


@pytest.mark.parametrize("context", ["no_grad", "inference_mode"])
def test_inference_runs_on_our_kernels(context):
    block, x = make_block()
    exact = exact_output(block, x)
    with (
        getattr(torch, context)(),
        on_our_kernels("norm"),
        on_our_kernels("attention"),
        on_our_kernels("pointwise"),
        on_our_kernels("softmax"),
    ):
        assert error_of(block(x), exact) < 1e-5


@pytest.mark.parametrize("dtype", TYPES)
def test_a_training_step_gives_the_same_gradients(dtype):
    block, x = make_block(dtype)
    target = normal((2, 40, 64), dtype, 100)

    def gradients(block, x):
        loss = (block.train()(x) * target).sum()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(block.parameters()))])

    exact = gradients(copy.deepcopy(block).double(), x.double())
    before = counts("pointwise")["custom"], counts("softmax")["custom"]
    ours = error_of(gradients(block, x), exact)
    assert counts("pointwise")["custom"] >= before[0] + 4
    assert counts("softmax")["custom"] > before[1]
    with stock():
        assert ours <= max(5 * error_of(gradients(block, x), exact), EXACT[dtype])


def test_autocast_gives_pytorchs_types():
    block, x = make_block()
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16):
        with on_our_kernels("attention", "bf16"), on_our_kernels("softmax"):
            ours = block(x)
        with stock():
            assert ours.dtype == block(x).dtype
    assert error_of(ours, exact_output(block, x)) < 2e-2


@pytest.mark.parametrize("context", ["enable_grad", "no_grad", "inference_mode"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile(context, dynamic):
    block, x = make_block()
    exact = exact_output(block, x)
    torch._dynamo.reset()
    # Inductor needs a compiler's minutes on the CPU.
    backend = "inductor" if ON_GPU and context == "inference_mode" and not dynamic else "aot_eager"
    with getattr(torch, context)():
        result = torch.compile(block, backend=backend, fullgraph=True, dynamic=dynamic)(x)
        if result.requires_grad:
            result.square().sum().backward()
            assert block.qkv.weight.grad.abs().sum() > 0
    assert error_of(result.detach(), exact) < 1e-5


@pytest.mark.parametrize("context", ["no_grad", "inference_mode"])
def test_tracers_see_the_graph_that_they_would_without_us(context):
    from torch._functorch.aot_autograd import aot_module
    from torch._inductor.decomposition import select_decomp_table

    block, x = make_block()

    def operators():
        seen = []

        def note(graph, _inputs):
            seen.extend(str(node.target) for node in graph.graph.nodes)
            return graph

        with getattr(torch, context)():
            aot_module(block, fw_compiler=note, decompositions=select_decomp_table())(x)
        return seen

    ours = operators()
    with stock():
        assert ours == operators()


def test_export_decomposes_as_it_would_without_us():
    block, x = make_block()

    def operators():
        return [str(node.target) for node in torch.export.export(block, (x,)).run_decompositions().graph.nodes]

    ours = operators()
    with stock():
        assert ours == operators()


def test_export_script_trace_and_pickle():
    block, x = make_block()
    exact = exact_output(block, x)
    with torch.no_grad():
        assert error_of(torch.export.export(block, (x,)).module()(x), exact) < 1e-5
        made = [torch.fx.symbolic_trace(torch.nn.Softsign()), pickle.loads(pickle.dumps(F.softsign))]
        if hasattr(torch.jit, "trace"):
            assert error_of(torch.jit.trace(block, x)(x), exact) < 1e-5
            made.append(torch.jit.script(torch.nn.Softsign()))
        for softsign in made:
            assert error_of(softsign(x), F.softsign(x.double())) < 1e-5


def test_function_transforms_and_forward_gradients():
    x = normal((3, 4, 8, 16), "float32")

    def function(x):
        return F.softsign(F.silu(F.layer_norm(x, (16,)))).softmax(-1)

    def dual(x):
        with torch.autograd.forward_ad.dual_level():
            return torch.autograd.forward_ad.unpack_dual(
                function(torch.autograd.forward_ad.make_dual(x, x.cos()))
            ).tangent

    for transformed in (
        torch.func.vmap(function),
        torch.func.grad(lambda x: function(x).square().sum()),
        torch.func.functionalize(function),
        dual,
    ):
        assert error_of(transformed(x), transformed(x.double())) < 1e-5


def test_subclasses_and_modes_see_what_they_would_without_us():
    from torch.testing._internal.two_tensor import TwoTensor
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    def function(x, weight=None):
        return F.scaled_dot_product_attention(F.softsign(x), F.silu(x), F.layer_norm(x, (16,), weight))

    def watch():
        seen.clear()
        results = [
            function(x.as_subclass(Watched)),
            function(x, x[0, 0, 0].as_subclass(Watched)),
            function(TwoTensor(x, x)).a,
        ]
        with Watching():
            results.append(function(x))
        return list(seen), [type(result) for result in results], torch.stack(results).as_subclass(torch.Tensor)

    x = normal((2, 2, 8, 16), "float32")
    ours = watch()
    with stock():
        theirs = watch()
    assert ours[:2] == theirs[:2]
    assert error_of(ours[2], theirs[2].double()) < 1e-5


def test_fake_meta_sparse_nested_and_negated_tensors_are_pytorchs():
    from torch._subclasses import FakeTensorMode

    block, x = make_block()
    with torch.no_grad(), left_to_pytorch("norm"), left_to_pytorch("attention"):
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            assert block(mode.from_tensor(x)).shape == (2, 40, 64)
        assert copy.deepcopy(block).to("meta")(x.to("meta")).shape == (2, 40, 64)
    assert error_of(F.layer_norm(torch._neg_view(x), (32,)), F.layer_norm(-x.double(), (32,))) < 1e-5
    assert error_of(x.to_sparse().tanh().to_dense(), x.double().tanh()) < 1e-5
    nested = F.silu(torch.nested.as_nested_tensor([x[0], x[1, :7]]))
    assert error_of(nested.unbind()[1], F.silu(x[1, :7].double())) < 1e-5


def test_an_application_can_still_override_the_same_operation():
    # Before 2.9 we stand in front of the application's kernel, which gets the calls that we leave.
    x = normal((4,), "float32" if torch.__version__ >= (2, 9) else "float64")
    library = torch.library.Library("aten", "IMPL")
    library.impl("mish", lambda x: x + 1, DEVICE.upper())
    try:
        assert torch.equal(F.mish(x), x + 1)
    finally:
        cmpshim.uninstall()
        library._destroy()
        cmpshim.install()


def test_threads():
    block, x = make_block()

    @torch.no_grad()
    def run(_):
        if not ON_GPU:
            return block(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            return block(x).cpu().cuda()

    first = run(0)
    with on_our_kernels("attention"), ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(result.cpu(), first.cpu()) for result in pool.map(run, range(8)))


@pytest.mark.only_on("gpu")
@pytest.mark.process(mode="custom", assume_card="50hx", config="[[pin]]\nuse = 'f16_attention_half2_64'")
def test_new_shapes_inside_a_graph_capture():
    block, x = make_block("float16")
    with torch.no_grad():
        block(x)
        wide = x.repeat(50, 1, 1)
        graph = torch.cuda.CUDAGraph()
        with on_our_kernels("attention", "half2"), on_our_kernels("norm"), torch.cuda.graph(graph):
            output = block(wide)
        wide.copy_(normal(wide.shape, "float16"))
        graph.replay()
    assert error_of(output, exact_output(block, wide)) < 5e-3
