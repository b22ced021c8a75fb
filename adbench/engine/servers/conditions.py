"""The variables that hold a worker's threads, allocator and compile caches steady."""

import os
from collections.abc import Mapping
from pathlib import Path

from adbench.engine.resources import CAN_PIN
from adbench.model.api import ServerSpec
from adbench.model.devices import Device
from adbench.model.specs import Setup
from adbench.versions import cache


def of_server(server_spec: ServerSpec, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    process = server_spec.process
    device = Device(process.device)
    count = str(device.threads)
    defaults = cache.compile_variables(cache.root()) | {
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool would go on starting up during samples
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi counts, by which a GPU is locked
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or asking for a GPU would start it, before a fork
        "KINETO_LOG_LEVEL": "5",
    }
    fixed = {
        # JAX would otherwise fall back in silence. Its host callbacks need the CPU as well.
        "JAX_PLATFORMS": "cuda,cpu" if device.is_gpu else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # ninja and other build tools live beside an interpreter that may not be activated.
        "PATH": os.pathsep.join(
            [os.path.dirname(process.python), inherited.get("PATH", os.defpath)]
        ),
    }
    if server_spec.traits.is_process:  # which runs as it does in the user's own shell
        return {**inherited, "PATH": fixed["PATH"]}
    binding = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"]
    pools = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"]
    if process.ordinary:
        # Libraries size their pools by the cores that they are given, unless the project says else.
        defaults["PJRT_NPROC"] = str(process.ordinary)  # the only cap that XLA obeys
    if not process.ordinary or (process.ordinary == device.threads and not CAN_PIN):
        fixed |= dict.fromkeys([*pools, "PJRT_NPROC"], count)
    if process.gpu:
        fixed["CUDA_VISIBLE_DEVICES"] = process.gpu
    if process.tune_malloc:
        # Other threads' arenas ignore a worker's tuning, and XLA allocates there: 70% on Conv.
        fixed["MALLOC_ARENA_MAX"] = "1"
    if server_spec.traits.is_confined:
        fixed |= cache.confined_variables(cache.root())
    if process.cold:  # Inductor keeps its precompiled headers in the temporary folder
        fixed |= cache.compile_variables(Path(process.cold)) | {"TMPDIR": process.cold}
    else:  # so that an explanation finds the lines of a kernel in the cache
        defaults["INDUCTOR_PROVENANCE"] = "1"
    return defaults | {key: value for key, value in inherited.items() if key not in binding} | fixed


def of_worker(server_spec: ServerSpec, setup: Setup) -> dict[str, str]:
    folder = Path(server_spec.process.cold or cache.root())
    return cache.extension_variables(folder, setup.tree.digest + setup.python)
