"""python fine_tune.py MODEL SEED STEPS TOKENS: trains a LoRA on this project's manual, and prints each loss as JSON."""

import json
import sys
from pathlib import Path

import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT))

from bench.models.lora import add_lora  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def losses(source, seed, steps, length):
    """The seed decides the LoRA's first weights. All runs see the same texts in the same order."""
    manual = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(source)(manual, verbose=False)["input_ids"])
    starts = torch.randint(len(tokens) - length, (steps,), generator=torch.Generator().manual_seed(0))
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).to(DEVICE).train()
    torch.manual_seed(seed)
    optimizer, scaler = torch.optim.AdamW(add_lora(model, r"[qkvo]_proj$", up=0), 5e-4), torch.amp.GradScaler(DEVICE)
    for start in starts:
        text = tokens[None, start : start + length].to(DEVICE)
        with torch.autocast(DEVICE, torch.float16):
            loss = model(text, labels=text, use_cache=False).loss
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield loss.item()


if __name__ == "__main__":
    print(json.dumps(list(losses(sys.argv[1], *map(int, sys.argv[2:])))))
