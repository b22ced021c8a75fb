import random

import fake
import pytest

from adbench.engine.schedule import cost
from adbench.engine.selection import shard

ENTRIES = [
    fake.case(
        f"{size}/{backend}",
        backend=backend,
        framework=backend.split(".")[0],
        flops=int(1.9**size * 1e5),
    )
    for size in range(22)
    for backend in ("torch.eager", "torch.compile", "torch.func", "jax.jit")
]


def split(entries, count):
    return [
        sorted(entry.name for entry in shard(entries, index + 1, count)) for index in range(count)
    ]


@pytest.mark.parametrize("count", [*range(1, 13), 87, 88, 89, 200])
def test_shards_cover_every_case_once_in_whatever_order_a_host_finds_them(count):
    shards = split(ENTRIES, count)
    assert sorted(name for names in shards for name in names) == sorted(
        entry.name for entry in ENTRIES
    )
    assert split(random.Random(0).sample(ENTRIES, len(ENTRIES)), count) == shards


@pytest.mark.parametrize("count", [2, 4, 8])
def test_shards_are_balanced(count):
    loads = [sum(map(cost, shard(ENTRIES, index + 1, count))) for index in range(count)]
    assert max(loads) < 1.1 * min(loads)


def test_a_hosts_results_do_not_move_its_share(layers):
    before = layers.adbench("list", "--shard", "1/2").out
    assert layers.adbench("run", "--shard", "2/2", "--format", "csv").status == 0
    assert layers.adbench("list", "--shard", "1/2").out == before


def test_more_shards_than_cases(layers):
    for index in (1, 2):
        assert (
            layers.json(
                "compare", "HEAD", "HEAD", "-k", "2)/cpu/forward", "--shard", f"{index}/2"
            ).status
            == 0
        )
    merged = layers.json("report", "HEAD", "HEAD")
    assert (merged.status, len(merged.rows)) == (0, 1)
