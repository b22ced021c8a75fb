"""A training step of each of twelve architectures at its published size, by `adbench profile`.

python -m tools.estimates.architectures [NAME ...]      # needs transformers, and timm for its own
"""

import argparse
import resource
import tempfile
from pathlib import Path

from adbench.system.git import git
from tools.common import commit, report_of

_OF_TRANSFORMERS = """
import torch, transformers as t
config = t.{config}
with torch.device("cuda"):
    model = t.{kind}.from_config(config, dtype=torch.bfloat16).train()
batch = {{key: value.cuda() for key, value in dict({batch}).items()}}
def loss():
    return model(**batch).loss
"""
_OF_TIMM = """
import torch, timm
model = timm.create_model({name!r}).cuda().train()
x, y = torch.randn(128, 3, 224, 224, device="cuda"), torch.randint(1000, (128,), device="cuda")
def loss():
    with torch.autocast("cuda", torch.bfloat16):
        return torch.nn.functional.cross_entropy(model(x), y)
"""
_STEP = """
optimiser = torch.optim.AdamW(model.parameters())
def step():
    value = loss()
    value.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    optimiser.zero_grad()
    print(value.item())
"""


def _language(config: str, length: int, kind: str = "AutoModelForCausalLM") -> str:
    ids = f"torch.randint(1000, (4, {length}))"
    batch = f"input_ids={ids}, labels={ids}, attention_mask=torch.ones(4, {length}).long()"
    return _OF_TRANSFORMERS.format(config=config, kind=kind, batch=batch)


_IMAGES = "pixel_values=torch.randn(128, 3, 224, 224), labels=torch.randint(2, (128,))"
_SOUND = "input_features=torch.randn(16, 80, 3000).bfloat16(), labels=torch.randint(9, (16, 200))"
SETUPS = {
    "Llama 7B": _language("LlamaConfig()", 2048),
    "Mistral 7B": _language("MistralConfig()", 4096),
    "Mixtral 8x7B": _language("MixtralConfig()", 1024),
    "GPT-2": _language("GPT2Config()", 1024),
    "BERT base": _language("BertConfig()", 512, "AutoModelForMaskedLM"),
    "T5 small": _language("T5Config(decoder_start_token_id=0)", 512, "AutoModelForSeq2SeqLM"),
    "ViT base": _OF_TRANSFORMERS.format(
        config="ViTConfig()", kind="AutoModelForImageClassification", batch=_IMAGES
    ),
    "Whisper tiny": _OF_TRANSFORMERS.format(
        config="WhisperConfig()", kind="AutoModelForSpeechSeq2Seq", batch=_SOUND
    ),
    **{
        name: _OF_TIMM.format(name=name)
        for name in ("resnet50", "convnext_base", "swin_base_patch4_window7_224", "efficientnet_b0")
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SETUPS))
    with tempfile.TemporaryDirectory() as folder:
        git(repo := Path(folder), "init", "--quiet")
        commit(repo, "Start")
        for name in parser.parse_args().names:
            flags = ["--estimate-gpu", "--setup", SETUPS[name] + _STEP, "--stmt", "step()"]
            report, seconds = report_of(repo, flags, "profile", failing=True)
            (row,) = report["rows"]
            held = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
            told = f"{(row['current'] or 0) / 1e9:.1f} GB in {seconds:.0f} s"
            remark = row["profile_note"] if row["current"] else row["reason"]
            print(f"{name}: {told}; {held / 1e9:.2f} GB really held so far; {remark}", flush=True)


if __name__ == "__main__":
    main()
