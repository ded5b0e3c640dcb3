"""Fine-tunes DistilGPT2 on Python's reference manual. Knows nothing of gpupool.

It has a common leak: each step's predictions are kept on the GPU for a score at the epoch's end.
"""

from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
BATCH, LENGTH = 4, 64


def load_batches() -> Any:
    text = "\n".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(MODEL)(
        text, verbose=False, return_tensors="pt"
    ).input_ids
    return tokens[0, : tokens.numel() // (BATCH * LENGTH) * BATCH * LENGTH].view(-1, BATCH, LENGTH)


def main() -> None:
    batches = load_batches()
    model = AutoModelForCausalLM.from_pretrained(MODEL).cuda().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    predictions = []

    for step, batch in enumerate(batches):
        tokens = batch.cuda()
        output = model(input_ids=tokens, labels=tokens, use_cache=False)
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        predictions.append(output.logits.detach().softmax(dim=-1))  # the leak
        if step % 10 == 0:
            print(f"step {step} of {len(batches)}: loss {output.loss.item():.3f}", flush=True)

    confidence = torch.stack([each.amax(dim=-1).mean() for each in predictions]).mean()
    print(f"mean confidence {confidence.item():.3f}")


if __name__ == "__main__":
    main()
