"""An ordinary Hugging Face program: transformer.py MODEL FOLDER DTYPE...

It builds MODEL from its config with seeded weights, and for each type saves the outputs in FOLDER and prints the
seconds of a warm run. The weights are multiples of 2^-13 with 8 significant bits, so every type holds the same model.
Its attention is eager, unless ROUTE is set (see routes.py); then it also generates.
"""

import copy
import json
import os
import sys
import time

import torch
import transformers
from routes import route

MODELS = {
    # Qwen3-1.7B's widths. Linear layers without bias; eager attention makes its products batched GEMMs.
    "qwen3": transformers.Qwen3Config(
        hidden_size=2048,
        intermediate_size=6144,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        num_hidden_layers=4,
        tie_word_embeddings=True,
    ),
    # GPT-2's own. It has biases, weights stored the other way round, and an odd vocabulary.
    "gpt2": transformers.GPT2Config(n_layer=4),
}


def prefill_and_decode(model, tokens):
    output = model(tokens[:, :-3], use_cache=True)
    logits = [output.logits[:, -32:]]
    for position in range(tokens.shape[1] - 3, tokens.shape[1]):
        output = model(tokens[:, position : position + 1], past_key_values=output.past_key_values, use_cache=True)
        logits.append(output.logits)
    return torch.cat(logits, dim=1)


def generate(model, tokens):
    """A padded batch, which needs a mask. Each token is forced, so that every type follows the same text."""
    prompts = tokens[0, :400].view(2, 200)
    mask = torch.ones_like(prompts)
    mask[1, :37] = 0
    output = model.generate(
        prompts,
        attention_mask=mask,
        max_new_tokens=6,
        do_sample=False,
        pad_token_id=0,
        prefix_allowed_tokens_fn=lambda _, so_far: [len(so_far)],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(output.logits)


@torch.no_grad()
def main(name, folder, *types):
    torch.manual_seed(0)
    attention = "sdpa" if "ROUTE" in os.environ else "eager"
    # The values are drawn on the CPU, because rewriting can move the last bit of the GPU's random numbers.
    master = transformers.AutoModelForCausalLM.from_config(MODELS[name], attn_implementation=attention).eval()
    tokens = torch.randint(master.config.vocab_size, (1, 515)).cuda()
    for key, parameter in master.named_parameters():
        if key.endswith("bias"):
            parameter.normal_(0, 0.02)
        parameter.copy_((parameter * 8192).round().bfloat16() / 8192)
    master.cuda()

    seconds = {}
    for dtype in types:
        model = copy.deepcopy(master)
        # As from_pretrained does. model.to() would also round the rotary frequencies, and that error hides ours.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(getattr(torch, dtype))
        outputs = {name: prefill_and_decode(model, tokens).cpu()}
        if attention == "sdpa":
            outputs["generated"] = generate(model, tokens).cpu()
        torch.save(outputs, f"{folder}/{dtype}.pt")
        start = time.perf_counter()
        for _ in range(3):
            prefill_and_decode(model, tokens)
        torch.cuda.synchronize()
        seconds[dtype] = (time.perf_counter() - start) / 3
    print(json.dumps(seconds))


if __name__ == "__main__":
    with route():
        main(*sys.argv[1:])
