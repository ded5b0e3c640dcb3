"""Real models to train, built from their configurations so that nothing is downloaded.

    step = build("gpt2")
    step()

On the simulator, give `llama-7b` GPUSIM_MEMORY=80G and GPUSIM_DATA=off. The others fit in 16G.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[], None]


def _training_step(model: Any, compute_loss: Callable[[], Any]) -> Step:
    model.train()
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        compute_loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _mlp(device: str) -> Step:
    with torch.device(device):
        model = torch.nn.Sequential(
            torch.nn.Linear(512, 2048),
            torch.nn.GELU(),
            torch.nn.Linear(2048, 2048),
            torch.nn.GELU(),
            torch.nn.Linear(2048, 10),
        )
        inputs, labels = torch.randn(256, 512), torch.randint(10, (256,))
    return _training_step(model, lambda: torch.nn.functional.cross_entropy(model(inputs), labels))


def _language_model(model: Any, batch: int, length: int) -> Step:
    tokens = torch.randint(model.config.vocab_size, (batch, length), device=model.device)
    return _training_step(model, lambda: model(input_ids=tokens, labels=tokens).loss)


def _gpt2(device: str) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device(device):
        model = GPT2LMHeadModel(GPT2Config(use_cache=False))
    return _language_model(model, batch=4, length=512)


def _bert(device: str) -> Step:
    from transformers import BertConfig, BertForMaskedLM

    with torch.device(device):
        model = BertForMaskedLM(BertConfig())
    return _language_model(model, batch=16, length=128)


def _llama_7b(device: str) -> Step:
    from transformers import AutoModelForCausalLM, LlamaConfig

    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(use_cache=False), dtype=torch.bfloat16)
    return _language_model(model, batch=1, length=1024)


def _resnet_50(device: str) -> Step:
    from transformers import ResNetConfig, ResNetForImageClassification

    with torch.device(device):
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
        images, labels = torch.randn(32, 3, 224, 224), torch.randint(1000, (32,))
    return _training_step(model, lambda: model(pixel_values=images, labels=labels).loss)


def _trainer(device: str) -> Step:
    """Trainer chooses the GPU itself, so `device` says only whether to use one."""
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    config = GPT2Config(n_layer=2, n_head=4, n_embd=128, use_cache=False)
    with torch.device(device):
        model = GPT2LMHeadModel(config)
    rows = torch.randint(config.vocab_size, (32, 64))
    examples = [{"input_ids": row, "labels": row} for row in rows]

    def train() -> None:
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder,
                max_steps=3,
                use_cpu=device == "cpu",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            Trainer(model, arguments, train_dataset=examples).train()

    return train


_BUILDERS = {
    "mlp": _mlp,
    "gpt2": _gpt2,
    "bert": _bert,
    "llama-7b": _llama_7b,
    "resnet-50": _resnet_50,
    "trainer": _trainer,
}
NAMES = tuple(_BUILDERS)


def build(name: str, device: str = "cuda") -> Step:
    """Returns a function that takes one training step, or three for `trainer`."""
    return _BUILDERS[name](device)
