"""Estimates against the peaks that linkedin/Liger-Kernel has published for plain torch operators.

    python -m tools.estimates.liger CLONE [OPERATOR ...]

Each row is estimated by Liger's own script, as of the commit that added the row, with its function
for measuring memory replaced. Triton is replaced too, since no kernel of Liger's runs.
"""

import argparse
import csv
import importlib.abc
import importlib.machinery
import importlib.metadata
import io
import json
import re
import runpy
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from adbench.backends.framework import TORCH
from adbench.system.git import git
from tools.estimates.running import MIB, PRELOADED, in_a_new_process

DATA = "benchmark/data/all_benchmark_data.csv"
TUNED_ON = {"cross_entropy", "swiglu", "geglu", "embedding", "rms_norm", "layer_norm", "kl_div"}
TUNED_ON |= {"megatron_rms_norm"}  # which showed that CUDA has a fused kernel for it
_ABSENT = ("triton", "matplotlib", "seaborn", "pandas", "deepspeed", "peft", "liger_kernel.ops")
_ABSENT += tuple(f"liger_kernel.transformers.{n}" for n in ("monkey_patch", "auto_model", "model"))
_CUBLAS = 64  # MiB that its two workspaces take on an H100, and which an estimate leaves out
Row = dict[str, str]


class _Stubs(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *details: Any) -> Any:
        is_absent = any(name == each or name.startswith(f"{each}.") for each in _ABSENT)
        asker = sys._getframe(1)
        while "importlib" in asker.f_code.co_filename and asker.f_back:
            asker = asker.f_back
        is_ligers = "-packages" not in asker.f_code.co_filename
        return importlib.machinery.ModuleSpec(name, self) if is_absent and is_ligers else None

    def create_module(self, spec: Any) -> Any:
        return mock.MagicMock(__path__=[], __version__="3.0.0", __spec__=spec)

    def exec_module(self, module: Any) -> None:
        pass


def _estimates(root: Path, script: Path, rows: list[Row]) -> list[float | str]:
    """In MiB, or else the error."""
    version = importlib.metadata.version
    importlib.metadata.version = lambda name: "0.0" if "liger" in name else version(name)
    estimator, declared = TORCH.runtime.estimator(computes_everything=False), []
    sys.path[:0] = [str(script.parent), str(root), str(root / "src")]
    sys.meta_path.insert(0, _Stubs())
    sys.argv = [str(script)]
    utils: Any = importlib.import_module("utils")

    def peak(call: Callable[[], Any], *args: Any, **kwargs: Any) -> list[float]:
        estimator.first_call(call, True)
        return [max(estimator.second_call(call).levels) / MIB] * 3

    def estimate(row: Row) -> float | str:
        known = json.loads(row["extra_benchmark_config_str"])
        is_dtype = re.compile(r"torch\.\w+").fullmatch
        torch = sys.modules["torch"]
        settings = {k: getattr(torch, v[6:]) if is_dtype(str(v)) else v for k, v in known.items()}
        given = utils.SingleBenchmarkRunInput(
            int(row["x_value"]), row["kernel_provider"], row["kernel_operation_mode"], settings
        )
        wanted = "memory", row["kernel_name"]
        try:
            own = next(d for d in declared if (d["metric_name"], d["kernel_name"]) == wanted)
            return own["bench_test_fn"](given).y_50
        except Exception as error:
            return f"{type(error).__name__}: {error}"[:150]

    utils._test_memory, utils.run_benchmarks = peak, lambda **own: declared.append(own)
    runpy.run_path(str(script), run_name="__main__")
    for module in list(sys.modules.values()):
        if isinstance(module, mock.Mock):  # which holds the tensors of a script's warm-up
            module.reset_mock()
    return list(map(estimate, rows))


def _script(root: Path, operator: str) -> Path:
    scripts = sorted((root / "benchmark/scripts").glob("benchmark_*.py"))
    named = [path for path in scripts if f'"{operator}"' in path.read_text()]
    stem = operator.removeprefix("fused_linear_").removesuffix("_token").removesuffix("_sequence")
    exact = [path for path in named if path.stem == f"benchmark_{operator}"]
    return next(iter([*exact, *named, *(path for path in scripts if stem in path.stem)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("operators", nargs="*")
    options, groups = parser.parse_args(), defaultdict[tuple[str, str], list[Row]](list)
    lines = git(options.clone, "blame", "-l", "-s", "-w", "HEAD", "--", DATA).splitlines()
    table = csv.DictReader(io.StringIO("\n".join(line.partition(") ")[2] for line in lines)))
    for line, row in zip(lines[1:], table, strict=True):
        is_plain = row["kernel_provider"] in ("torch", "huggingface")
        is_wanted = row["kernel_name"] in (options.operators or [row["kernel_name"]])
        if is_plain and is_wanted and row["metric_name"] == "memory" and float(row["y_value_50"]):
            groups[row["kernel_name"], line.split()[0].lstrip("^")].append(row)
    PRELOADED.append("transformers.models.llama.modeling_llama")  # before it could find Triton
    errors: dict[bool, list[float]] = {True: [], False: []}
    beside_cublas = 0
    for (operator, commit), rows in groups.items():
        with tempfile.TemporaryDirectory() as folder:
            root, archive = Path(folder, "liger"), f"{folder}/liger.tar"
            git(options.clone, "archive", "--output", archive, commit, "*.py")
            shutil.unpack_archive(archive, root)
            try:
                found = in_a_new_process(_estimates, root, _script(root, operator), rows)
            except Exception as error:
                found = [f"{type(error).__name__}: {error}"[:150]]
        if failures := [each for each in found if isinstance(each, str)]:
            print(f"{operator}: not run ({failures[0]})", flush=True)
            continue
        own = [mib / float(row["y_value_50"]) - 1 for mib, row in zip(found, rows, strict=True)]
        errors[operator in TUNED_ON] += map(abs, own)
        peaks = [float(row["y_value_50"]) for row in rows]
        is_close = (abs(n * e) <= 0.03 * n + _CUBLAS for n, e in zip(peaks, own, strict=True))
        beside_cublas += 0 if operator in TUNED_ON else sum(is_close)
        told = (f"{n:.0f}: {n * e:+.0f} ({e:+.1%})" for n, e in zip(peaks, own, strict=True))
        print(f"{operator} on {rows[0]['gpu_name']}, in MiB: {', '.join(told)}", flush=True)
    for is_tuned, own in errors.items():
        if own:
            close, middle = sum(error <= 0.03 for error in own), statistics.median(own)
            which = "Tuned on" if is_tuned else "Others"
            print(f"{which}: {close} of {len(own)} rows within 3%, median error {middle:.2%}")
    print(f"Of the others, {beside_cublas} are within 3% and {_CUBLAS} MiB")


if __name__ == "__main__":
    main()
