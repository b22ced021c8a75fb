"""The estimator alone. It takes over its process, so each case gets a new one."""

import pytest
import torch

from adbench.backends.torch import attention
from adbench.backends.torch.estimate.memory import allocated
from adbench.backends.torch.estimate.shapes import NoShapeRule
from tools.estimates import on_cpu
from tools.estimates.running import MIB, estimated, measured_on_the_cpu

GIB = "torch.randn(2**28)"


def case(setup, *statements):
    return "\n".join([setup, "def step():", *(f"    {each}" for each in statements)])


def by_kind(found):
    return {
        kind: sum(each.size for each in found.usage.held if each.kind == kind) / MIB
        for kind in {each.kind for each in found.usage.held}
    }


PEAKS = {
    "a result": (f"x = {GIB}", "x * 2", 2048),
    "a view and a write": (f"x = {GIB}", "x.view(-1, 2).t().mul_(2)", 1024),
    "an empty out": (f"x = {GIB}", "torch.add(x, 1, out=torch.empty(0))", 2048),
    "inference mode": (
        "m, x = nn.Linear(2**14, 2**14), torch.randn(2**14, 2**14)",
        "with torch.inference_mode(): m(x)",
        3072,
    ),
    "a buffer inside an operator": (f"x = {GIB}", "x.logsumexp(0)", 2048),
    "a mask that is counted in int64": (f"x = {GIB}", "(x > 0).sum()", 1024 + 256 + 2048),
    "only what is put on the GPU": (f"host, x = {GIB}, {GIB}.cuda()", "x * 2", 2048),
    "CUDA named only in the call": (f"a, b = {GIB}, {GIB}", "a.to('cuda:0')", 1024),
    "a default device": (f"host = {GIB}\ntorch.set_default_device('cuda')", GIB, 1024),
    "a tensor's own device by name": (
        f"x = {GIB}",
        "torch.ones(2**28, device=x.device.type)",
        2048,
    ),
    "the branch for CUDA": (f"x = {GIB}", "x.double() if x.is_cuda else x", 3072),
    "a generator on the GPU": (
        "g = torch.Generator('cuda').manual_seed(0)",
        "torch.randn(2**28, generator=g, device='cuda')",
        1024,
    ),
    "dropout's mask of bytes": (f"x = {GIB}.requires_grad_()", "F.dropout(x)", 2048 + 256),
    "autocast's cast weights and float32 softmax": (
        "m, x = nn.Linear(2**14, 2**14).cuda(), torch.randn(2**14, 2**14, device='cuda').bfloat16()",
        "with torch.autocast('cuda', torch.bfloat16), torch.no_grad(): m(x).softmax(1)",
        1024 + 512 + 512 + 512 + 1024 + 1024,
    ),
    "the temporary of a foreach optimiser": (
        "ps = [nn.Parameter(torch.randn(2**25)) for _ in range(8)]; o = torch.optim.Adam(ps)\n"
        "for p in ps: p.grad = torch.ones_like(p)",
        "o.step()",
        5 * 1024,
    ),
    "work in another thread": (
        f"from concurrent.futures import ThreadPoolExecutor as Pool\nx = {GIB}",
        "with Pool() as pool: pool.submit(torch.exp, x).result()",
        2048,
    ),
    "a checkpoint that is not reentrant": (
        "from torch.utils.checkpoint import checkpoint\n"
        "m = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8)).requires_grad_(False)\n"
        "x = torch.randn(2**25, 8, requires_grad=True)",
        "torch.autograd.grad(checkpoint(m, x, use_reentrant=False).sum(), x)",
        4096,
    ),
    "a stream": (
        f"x, s = {GIB}.cuda(), torch.cuda.Stream()",
        "x.record_stream(s); torch.accelerator.current_stream(); x * 2",
        2048,
    ),
    "a storage that is freed for a while": (
        f"x = {GIB}",
        "x.untyped_storage().resize_(0); torch.empty(2**29); x.untyped_storage().resize_(2**30)",
        2048,
    ),
    "a type of the old kind": (f"x = {GIB}", "x.type(torch.cuda.HalfTensor)", 512),
    "a fused norm": (f"x = {GIB}.bfloat16().view(-1, 1024)", "F.rms_norm(x, [1024])", 1024),
    "experts in float32": (
        "x, w = torch.randn(2**18, 1024), torch.randn(2, 1024, 8 * 32)\n"
        "ends = torch.tensor([2**17, 2**18], dtype=torch.int32)",
        "torch._grouped_mm(x, w, ends)",
        1024 + 2 + 256,
    ),
    "generation to its limit": (
        f"x, end = {GIB}, torch.tensor([2])",
        "y = x if torch.isin(x.argmax(), end) else x * 2",
        2048,
    ),
    "a loader with a worker": (
        "data = torch.utils.data.TensorDataset(torch.randn(8, 2**22))",
        "[x.cuda() for x, in torch.utils.data.DataLoader(data, 4, num_workers=1, pin_memory=True)]",
        128,
    ),
    "a mask with known values": (
        "x, keep = torch.randn(2**14, 2**14), torch.arange(2**14) % 4 == 0",
        "x[keep]",
        1280,
    ),
}


@pytest.mark.parametrize("name", PEAKS)
def test_the_peak(name):
    setup, statement, mib = PEAKS[name]
    found = estimated(case(setup, statement))
    assert (found.peak / MIB, found.doubts) == (pytest.approx(mib, rel=0.002), [])


@pytest.mark.parametrize("seed", [3, 4])
def test_a_random_model_takes_what_it_really_does_on_the_cpu(seed):
    source = on_cpu.model(seed)
    assert estimated(source).peak == pytest.approx(measured_on_the_cpu(source), rel=0.02)


def test_the_allocator_rounds():
    sizes = [1, 513, 10 * MIB + 1, 11 * MIB + 1]
    assert list(map(allocated, sizes)) == [512, 1024, 10 * MIB + 512, 12 * MIB]


def test_the_peak_is_divided_by_kind_and_by_layer():
    found = estimated("""
        model = nn.Sequential(nn.Linear(2**12, 2**14, bias=False), nn.ReLU(), nn.Linear(2**14, 1))
        x, optimiser = torch.randn(2**12, 2**12), torch.optim.Adam(model.parameters(), fused=True)
        def step():
            model(x).sum().backward()
            optimiser.step()
        """)
    kinds = by_kind(found)
    assert [kinds[k] for k in ("weights", "optimiser state", "inputs")] == pytest.approx(
        [256, 512, 64], rel=0.01
    )
    assert kinds["gradients"] >= 256 and kinds["activations"] >= 256
    assert found.usage.classes == {"": "Sequential", "0": "Linear", "1": "ReLU", "2": "Linear"}


def test_offloading_saved_tensors_is_a_saving_with_copies():
    source = """
        x = torch.randn(2**26, device="cuda", requires_grad=True)
        def step():
            with {}:
                y = x
                for _ in range(16):
                    y = y.sin()
            torch.autograd.grad(y.sum(), x)
        """
    kept = estimated(source.format("torch.enable_grad()"))
    moved = estimated(source.format("torch.autograd.graph.save_on_cpu(pin_memory=True)"))
    assert moved.peak < kept.peak / 2
    assert (len(kept.usage.copies), len(moved.usage.copies)) == (0, 32)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("stored", "copies"), [("self.scale = {}", 1), ("self.register_buffer('scale', {})", 0)]
)
def test_a_plain_attribute_is_copied_in_every_call(device, stored, copies):
    found = estimated(f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                {stored.format("torch.ones(8)")}
            def forward(self, x):
                return x * self.scale.to(x.device)
        model, x = Net().to({device!r}), torch.ones(8, device={device!r})
        step = lambda: model(x)
        """)
    assert [each.line for each in found.usage.copies] == [6] * copies
    assert len(found.usage.syncs) == copies


DEPENDS = {
    "x[x > 0]": True,
    "x.nonzero()": True,
    "x.unique()": True,
    "y = x * 2 if x.max() > 1 else x": True,
    "torch.zeros(int(x.argmax()))": True,
    "torch.zeros((x > 0).sum().item())": True,
    "x[: (x > 0).sum()]": True,
    "next(iter(torch.utils.data.DataLoader(x, 8, num_workers=1))).nonzero()": True,
    "torch.zeros(__import__('math').ceil(x.mean().item() * 8))": True,
    "loss = float(x.sum()); y = x * 2 if loss > 1 else x": True,
    "seen.append(x.sum().item()); y = x * 2 if seen[-1] * 2 > 1 else x": True,
    "y = [x * 2 for _ in range(x.argmax().item())]": True,
    "y = x * 2 if (x / x.max().item())[:4].sum() > 0 else x": True,
    "y = x * 2 if x.numpy().max() > 1 else x": True,
    "print(f'{x.sum():.3f}', x.sum().item(), x)": False,
    "seen.append(float(x.sum())); return x.mean().item() / 2": False,
    "assert x.isfinite().all()": False,
    "if x.isnan().any(): raise ValueError": False,
    "if not x.min() >= 0: raise ValueError": False,
    "x.masked_fill(x > 0, x.mean()); x[x > 0] = 0": False,
}


@pytest.mark.parametrize("statement", DEPENDS)
def test_what_depends_on_values_that_were_not_computed_names_its_line(statement):
    found = estimated(case("x, seen = torch.randn(2**21), []", statement))
    assert {stack[0].line for _, stack in found.doubts} == ({3} if DEPENDS[statement] else set())


def test_a_gradient_scaler_and_clipping_raise_no_doubt():
    found = estimated("""
        model, x = nn.Linear(2048, 2048).cuda(), torch.randn(8, 2048, device="cuda")
        optimiser, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
        def step():
            with torch.autocast("cuda"):
                loss = model(x).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimiser)
            scaler.update()
        """)
    assert (found.doubts, by_kind(found)["optimiser state"]) == ([], pytest.approx(32, rel=0.01))


def test_routing_is_assumed_to_be_even_and_says_so():
    found = estimated("""
        x, router = torch.randn(2**16, 2**12), torch.randn(2**12, 8)
        def step():
            chosen = (x @ router).topk(2).indices
            for expert in F.one_hot(chosen, 8).permute(2, 1, 0):
                x[torch.where(expert)[1]]
        """)
    assert (found.peak / MIB, found.doubts) == (pytest.approx(1024 + 256, rel=0.01), [])
    assert {("evenly" in what, at[0].line) for what, at in found.usage.assumptions} == {(True, 5)}


def test_an_operator_with_no_rule_for_its_shapes_is_named():
    custom = "@torch.library.custom_op('own::twice', mutates_args=())\n"
    custom += f"def twice(x: torch.Tensor) -> torch.Tensor:\n    return x * 2\nx = {GIB}"
    with pytest.raises(NoShapeRule, match="own::twice"):
        estimated(case(custom, "twice(x)"))


@pytest.mark.parametrize(
    "load",
    [
        "torch.load({!r})",
        "torch.load(open({!r}, 'rb'), 'cuda')",
        "load_file({!r} + '.safetensors')",
    ],
)
def test_a_checkpoint_is_not_read_into_memory(tmp_path, load):
    from safetensors.torch import save_file

    weights, path = {"weight": torch.ones(4096, 4096)}, str(tmp_path / "weights")
    torch.save(weights, path) if "torch" in load else save_file(weights, f"{path}.safetensors")
    found = estimated(f"""
        import psutil
        from safetensors.torch import load_file
        model, before = nn.Linear(4096, 4096, bias=False), psutil.Process().memory_info().rss
        model.cuda().load_state_dict(held := {load.format(path)})
        assert psutil.Process().memory_info().rss < before + 2**25
        del held
        step = lambda: model(torch.ones(1, 4096).cuda())
        """)
    assert found.peak / MIB == pytest.approx(64, rel=0.01)


@pytest.mark.parametrize(
    ("dtype", "heads", "options", "kernel"),
    [
        (torch.bfloat16, 8, {"is_causal": True, "dropout_p": 0.1}, "FLASH"),
        (torch.bfloat16, 2, {"enable_gqa": True}, "FLASH"),
        (torch.bfloat16, 8, {"attn_mask": torch.ones(16, 16, dtype=torch.bool)}, "EFFICIENT"),
        (torch.float32, 8, {}, "EFFICIENT"),
        (torch.float32, 2, {"enable_gqa": True}, "MATH"),
        (torch.float64, 8, {}, "MATH"),
    ],
)
def test_the_kernel_of_attention(dtype, heads, options, kernel):
    query, key = (torch.ones(1, n, 16, 64, dtype=dtype) for n in (8, heads))
    with attention.choices() as chosen:
        torch.nn.functional.scaled_dot_product_attention(query, key, key, **options)
    assert chosen == [attention.Kernel[kernel]]


@pytest.mark.parametrize(("view", "holds_scores"), [("q", False), ("q[0]", True)])
def test_only_the_math_kernel_holds_the_scores(view, holds_scores):
    setup = "q = torch.randn(1, 32, 8192, 64, dtype=torch.half, requires_grad=True)"
    found = estimated(
        case(setup, f"F.scaled_dot_product_attention(*[{view}] * 3).sum().backward()")
    )
    assert (found.peak > 4096 * MIB) == holds_scores
