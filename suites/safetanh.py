"""tanh kept away from -1 and 1, four ways: the case of pytorch/rl pull request 289.

The inputs do not saturate, so the first implementation is plain tanh on them, and `adbench check`
holds every other one's gradients to it. Where tanh does saturate, clamping gives no gradient and
the hand-written backward passes give a tiny one.
"""

import os
import shutil

from adbench import Custom, Input, Suite, Workload

LIMIT = 1 - 1e-6

SOURCE = """
#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct SafeTanh : torch::autograd::Function<SafeTanh> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, double limit) {
    at::Tensor y = x.tanh().clamp_(-limit, limit);
    context->save_for_backward({y});
    return y;
  }
  static variable_list backward(AutogradContext* context, variable_list dy) {
    at::Tensor y = context->get_saved_variables()[0];
    return {dy[0] * (1 - y * y), at::Tensor()};
  }
};

TORCH_LIBRARY(adbench_suites, library) {
  library.def("safetanh", [](const at::Tensor& x, double limit) {
    return SafeTanh::apply(x, limit);
  });
}
"""


def plain():
    return lambda x: x.tanh().clamp(-LIMIT, LIMIT)


def function():
    import torch

    class SafeTanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            y = x.tanh().clamp_(-LIMIT, LIMIT)
            context.save_for_backward(y)
            return y

        @staticmethod
        def backward(context, dy):
            (y,) = context.saved_tensors
            return dy * (1 - y * y)

    return SafeTanh.apply


def cpp():
    import torch
    from torch.utils.cpp_extension import load_inline

    if not hasattr(torch.ops.adbench_suites, "safetanh"):
        for tool in (os.environ.get("CXX", "c++"), "ninja"):
            if shutil.which(tool) is None:
                raise NotImplementedError(f"the C++ extension needs {tool}, which is not installed")
        load_inline(
            "safetanh",
            SOURCE,
            extra_cflags=["-O2"],
            is_python_module=False,
            no_implicit_headers=True,
        )
    operator = torch.ops.adbench_suites.safetanh.default
    return lambda x: operator(x, LIMIT)


def with_jax():
    import jax.numpy as jnp

    return lambda x: jnp.clip(jnp.tanh(x), -LIMIT, LIMIT)


class SafeTanh(Suite):
    matrix = "full"
    backends = ["torch.eager", "jax.jit"]
    workloads = [
        Workload(
            Custom(
                "safetanh",
                torch={"plain": plain, "function": function, "cpp": cpp},
                jax={"jax": with_jax},
            ),
            Input((128, 64), low=-4, high=4),
        )
    ]
