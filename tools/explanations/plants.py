"""The slowdowns that causes.py plants. Each is one line, of the kind that slips into a commit."""

from typing import NamedTuple

EAGER, COMPILED, JAX = "torch.eager", "torch.compile", "jax.jit"


class Plant(NamedTuple):
    model: str
    backend: str
    pass_: str
    anchor: str  # the plant follows the first line that holds this, or takes its place
    line: str
    replaces: bool = False


def gpt(backend: str, pass_: str, anchor: str, line: str, replaces: bool = False) -> Plant:
    return Plant("gpt", backend, pass_, anchor, line, replaces)


def resnet(backend: str, pass_: str, anchor: str, line: str, replaces: bool = False) -> Plant:
    return Plant("resnet", backend, pass_, anchor, line, replaces)


def flax(pass_: str, anchor: str, line: str, replaces: bool = False) -> Plant:
    return Plant("transformer", JAX, pass_, anchor, line, replaces)


FLASH = "y = torch.nn.functional.scaled"
BY_HAND = "y = (q @ k.mT / 4 + torch.full((T, T), -1e9).triu(1)).softmax(-1) @ v"
TUNING = {
    "flash_lost": gpt(EAGER, "forward", FLASH, BY_HAND, True),
    "gelu_in_double": gpt(EAGER, "forward", "self.gelu(x)", "x = F.gelu(x.double()).float()", True),
    "mlp_twice": gpt(
        EAGER, "forward", "x = self.c_fc(x)", "x = [self.c_fc(x) for _ in 'abc'][0]", True
    ),
    "python_check": gpt(
        EAGER, "forward", "x = block(x)", "assert sum(x[0].flatten().tolist() * 8) != 1"
    ),
    "token_loop": gpt(
        EAGER, "reverse", "ln_f(x)", "x = torch.stack([x[:, i] for i in range(t)], 1)"
    ),
    "index_backward": gpt(EAGER, "reverse", "self.gelu(x)", "x = x[..., torch.arange(256)]"),
    "python_loop": gpt(EAGER, "reverse", "B, T, C =", "names = [str(i) for i in range(20_000)]"),
    "compiled_sort": gpt(
        COMPILED, "forward", "self.gelu(x)", "x = x + 1e-30 * x.topk(16).values[..., :1]"
    ),
    "compiled_power": gpt(
        COMPILED, "forward", "self.gelu(x)", "x = x + 1e-30 * x.abs().pow(1.3).sin()"
    ),
    "compiled_matmul": gpt(COMPILED, "reverse", "self.gelu(x)", "x = x @ torch.eye(256)"),
    "nan_check": resnet(
        EAGER, "forward", "self.conv1(x)", "assert self.conv2.weight.isfinite().all()"
    ),
    "conv_again": resnet(EAGER, "forward", "self.bn2(out)", "out = out + 1e-30 * self.conv2(out)"),
    "weight_norm": resnet(
        EAGER, "reverse", "self.bn2(out)", "out = out + 1e-30 * self.conv2.weight.pow(3).sum()"
    ),
    "median_pool": resnet(
        EAGER,
        "reverse",
        "self.maxpool(x)",
        "x = x + 1e-30 * x.repeat(1, 8, 1, 1).flatten(2).sort().values.sum()",
    ),
    "compiled_conv": resnet(
        COMPILED, "forward", "self.bn2(out)", "out = out + 1e-30 * self.conv2(out)"
    ),
    "jax_sort": flax("forward", "nn.elu(x)", "x = x + 1e-30 * jnp.sort(x[..., :32])[..., :1]"),
    "jax_power": flax("forward", "nn.elu(x)", "x = x + 1e-30 * jnp.sin(jnp.abs(x) ** 1.3)"),
    "jax_matmul": flax("forward", "nn.elu(x)", "x = x @ jnp.eye(256) @ jnp.eye(256)"),
    "jax_cumsum": flax("reverse", "nn.elu(x)", "x = jnp.diff(jnp.cumsum(x, 1), axis=1, prepend=0)"),
    "jax_gather": flax(
        "reverse",
        "nn.elu(x)",
        "x = jnp.take_along_axis(x, jnp.argsort(x[..., :1] + jnp.arange(256)), -1)",
    ),
    "jax_gram": flax(
        "reverse",
        "x = x + inputs",
        "x = x + 1e-30 * jnp.tanh(x[..., None] * x[..., None, :]).sum(-1)",
    ),
    "jax_fft": flax(
        "forward",
        "x = x + inputs",
        "x = jnp.fft.ifft2(jnp.fft.fft2(jnp.tile(x, 8))).real[..., :64]",
    ),
}
LATER = {
    "norm_by_hand": gpt(
        EAGER,
        "forward",
        "return F.layer_norm",
        "return (input - input.mean(-1, True)) / (input.var(-1, False, True) + 1e-5) ** 0.5",
        True,
    ),
    "one_hot": gpt(
        EAGER,
        "reverse",
        "tok_emb = self",
        "tok_emb = (F.one_hot(idx, 256)[..., None] * self.transformer.wte.weight).sum(2)",
        True,
    ),
    "heads_in_a_loop": gpt(
        EAGER,
        "forward",
        "y = y.transpose(1, 2)",
        "y = torch.cat([row.clone() for row in y.view(B * T, 1, C)]).view(B, T, C)",
    ),
    "deep_copy": gpt(EAGER, "forward", "x = self.c_fc(x)", "__import__('copy').deepcopy(self)"),
    "compiled_break": gpt(
        COMPILED, "forward", "x = self.c_fc(x)", "x = x + 1e-30 * len(x[0].tolist())"
    ),
    "compiled_scan": gpt(
        COMPILED, "reverse", "x = self.c_proj(x)", "x = x + 1e-30 * x.logcumsumexp(1)"
    ),
    "upsampled": resnet(
        EAGER,
        "forward",
        "x = self.layer1(x)",
        "x = nn.functional.interpolate(x, scale_factor=4, mode='bicubic')[..., ::4, ::4]",
    ),
    "spectral_norm": resnet(
        EAGER,
        "reverse",
        "x = self.layer2(x)",
        "x = x + 1e-30 * torch.linalg.svdvals(self.layer3[0].conv1.weight.flatten(1))[0]",
    ),
    "compiled_pool": resnet(
        COMPILED, "reverse", "x = self.layer1(x)", "x = nn.functional.max_pool2d(x, 15, 1, 7)"
    ),
    "jax_solve": flax(
        "forward",
        "x = AddPositionEmbs(",
        "x = jnp.linalg.solve(jnp.eye(64) + 1e-3 * jnp.tile(x, (4, 1, 1)), x[0])[:4]",
    ),
    "jax_noise": flax(
        "forward",
        "y = MlpBlock(",
        "y = y + 1e-30 * __import__('jax').random"
        ".gumbel(jnp.uint32(y[0, 0, :2]), (8, *y.shape))[0]",
    ),
    "jax_smoothing": flax("reverse", "nn.elu(x)", "x = nn.avg_pool(x, (31,), padding='SAME')"),
}
