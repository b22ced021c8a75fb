import inprocess
import pytest
import torch
from torch import nn

from adbench import Custom, Workload

ON_IMPORT = torch.tensor([0, 2])


class Model(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.linear = body, nn.Linear(4, 4)
        self.register_buffer("index", torch.tensor([0, 2]))
        self.register_buffer("one", torch.tensor(1))
        self.left_behind = torch.tensor([0, 2])

    def forward(self, x):
        y = self.linear(x)
        self.body(self, y.detach().clone())
        return y


def audit(body, pass_="forward"):
    workload = Workload(Custom("m", torch=lambda: Model(body)), (4, 4))
    found = inprocess.metrics(workload, "torch.eager", pass_)
    return [
        {"kind": kind, "place": site.partition(" (")[0], "what": site.partition(" (")[2][:-1]}
        for key, kind in [("syncs", "sync"), ("host_tensors", "host tensor")]
        for site, count in found[key].sites.items()
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: x[:, [0, 2]],
        lambda m, x: x[m.left_behind],
        lambda m, x: x[ON_IMPORT],
        lambda m, x: x[m.one],
        lambda m, x: x[: m.one],
        lambda m, x: x[x > 0],
        lambda m, x: x.__setitem__(x == x, x.flatten().clone()),
        lambda m, x: x.__setitem__(m.index, 1.0),
        lambda m, x: x.sum().item(),
        lambda m, x: 1 if x.sum() > 0 else 0,
        lambda m, x: float(x.sum()),
        lambda m, x: x.tolist(),
        lambda m, x: x.cpu().tolist(),
        lambda m, x: x.to("cpu").numpy(),
        lambda m, x: torch.tensor([1.0, 2.0], device=x.device),
        lambda m, x: x.new_tensor([1.0]),
        lambda m, x: m.left_behind.to(x.device),
        lambda m, x: x.nonzero(),
        lambda m, x: torch.where(x > 0),
        lambda m, x: x.unique(),
    ],
)
def test_each_kind_of_sync_is_found_once_at_its_line(body):
    (stall,) = audit(body)
    assert stall["kind"] == "sync"
    assert stall["place"].endswith(f"test_syncs.py:{body.__code__.co_firstlineno}")


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: x[:, 0:4:2],
        lambda m, x: x[0, None, ...],
        lambda m, x: x[m.index],
        lambda m, x: x[torch.arange(2, device=x.device)],
        lambda m, x: x[x.argmax(1)],
        lambda m, x: x.__setitem__(x > 0, 0.0),
        lambda m, x: x.__setitem__(m.index, x[:2].clone()),
        lambda m, x: x.__setitem__(0, 1.0),
        lambda m, x: x * torch.tensor(2.0),
        lambda m, x: nn.functional.one_hot(m.index, 4),
        lambda m, x: torch.where(x > 0, x, 0),
        lambda m, x: (
            torch.zeros_like(x) + x.new_ones(4) + torch.ones(4, device=m.linear.weight.device)
        ),
        lambda m, x: x.to(torch.float64).to(x.device).type_as(x),
        lambda m, x: m.left_behind.tolist(),
        lambda m, x: len(x) + x.shape[0] + x.numel(),
    ],
)
def test_harmless_forms_are_not_flagged(body):
    assert audit(body) == []


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: x + torch.ones(4),
        lambda m, x: x + torch.arange(4, device="cpu"),
        lambda m, x: x + torch.zeros_like(x, device="cpu"),
    ],
)
def test_a_tensor_made_on_the_cpu_is_reported(body):
    assert [stall["kind"] for stall in audit(body)] == ["host tensor"]


def test_a_sync_in_a_loop_counts_each_time():
    assert len(audit(lambda m, x: [row.sum().item() for row in x])) == 4


def test_a_sync_in_a_custom_backward():
    class Peeking(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, dy):
            return dy if dy.isfinite().all() else None

    workload = Workload(Custom("m", torch=lambda: Peeking.apply), (4,))
    counts = [
        inprocess.metrics(workload, "torch.eager", p)["syncs"].value for p in ("forward", "reverse")
    ]
    assert counts == [0, 1]
