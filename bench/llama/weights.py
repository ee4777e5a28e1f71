"""Writes some layers of Llama 3 8B in Q4_K_M, with random weights and no tokenizer."""

from pathlib import Path

import gguf
import numpy as np

WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY = 4096, 14336, 32, 8, 128256
Q4_K, Q6_K = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K

#: Where a block keeps its fp16 scales, and those that give random bytes a mean of 0 and a deviation of about 0.02.
SCALES = {Q4_K: (slice(0, 4), [8e-5, 6e-4]), Q6_K: (slice(208, 210), [1.5e-5])}


def write_model(file: Path, layers: int) -> None:
    """As in Q4_K_M, half of the layers keep two of their matrices in Q6_K."""
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")

    def add_matrix(name: str, rows: int, columns: int, kind: gguf.GGMLQuantizationType = Q4_K) -> None:
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (rows, columns // elements, size), np.uint8)
        place, scales = SCALES[kind]
        blocks[..., place] = np.array(scales, np.float16).view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    add_matrix("token_embd", VOCABULARY, WIDTH, Q6_K)  # it is the output layer too
    norms = ["output_norm"]
    for layer in range(layers):
        name, finer, shared = f"blk.{layer}", Q6_K if layer % 2 else Q4_K, WIDTH // HEADS * KV_HEADS
        norms += [f"{name}.attn_norm", f"{name}.ffn_norm"]
        for part, rows in {"attn_q": WIDTH, "attn_k": shared, "attn_output": WIDTH}.items():
            add_matrix(f"{name}.{part}", rows, WIDTH)
        add_matrix(f"{name}.attn_v", shared, WIDTH, finer)
        add_matrix(f"{name}.ffn_gate", HIDDEN, WIDTH)
        add_matrix(f"{name}.ffn_up", HIDDEN, WIDTH)
        add_matrix(f"{name}.ffn_down", WIDTH, HIDDEN, finer)
    for norm in norms:
        writer.add_tensor(f"{norm}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
