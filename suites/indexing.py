"""Three ways to select the same columns. On a GPU the first stalls on every call.

`adbench check --matrix full -k columns` shows that without a GPU.
"""

from adbench import Custom, Suite, Workload

COLUMNS = list(range(0, 64, 2))


def by_list():
    return lambda x: x[:, COLUMNS]


def by_tensor(device):
    import torch

    columns = torch.tensor(COLUMNS, device=device)
    return lambda x: x[:, columns]


def by_slice():
    return lambda x: x[:, 0:64:2]


class Indexing(Suite):
    matrix = "full"
    backends = ["torch.eager"]
    workloads = [
        Workload(
            Custom("columns", torch={"list": by_list, "tensor": by_tensor, "slice": by_slice}),
            (256, 64),
        )
    ]
