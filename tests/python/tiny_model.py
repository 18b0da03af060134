"""A small GPT-2 checkpoint with seeded random weights. Each byte is the token with that id."""

import json
import struct

import numpy as np

LAYER_COUNT = 3
HIDDEN_SIZE = 16
CONTEXT_LENGTH = 64
EOS_ID = 257


def create_weights(seed):
    generator = np.random.default_rng(seed)
    weights = {
        "wte.weight": generator.normal(0, 0.4, (EOS_ID + 1, HIDDEN_SIZE)),
        "wpe.weight": generator.normal(0, 0.3, (CONTEXT_LENGTH, HIDDEN_SIZE)),
    }
    shapes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(LAYER_COUNT):
        for name, multiples in shapes.items():
            input_count, output_count = (multiple * HIDDEN_SIZE for multiple in multiples)
            weights[f"h.{layer}.{name}.weight"] = generator.normal(0, input_count**-0.5, (input_count, output_count))
            weights[f"h.{layer}.{name}.bias"] = generator.normal(0, 0.1, output_count)
    for norm in ["ln_f", *(f"h.{layer}.ln_{index}" for layer in range(LAYER_COUNT) for index in (1, 2))]:
        weights[f"{norm}.weight"], weights[f"{norm}.bias"] = np.ones(HIDDEN_SIZE), np.zeros(HIDDEN_SIZE)
    return weights


def write_safetensors(path, tensors):
    """An existing file is replaced by rename, as a training script would."""
    header, data = {}, b""
    for name, values in tensors.items():
        start = len(data)
        data += values.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, len(data)]}
    encoded_header = json.dumps(header).encode()
    encoded_header += b" " * (-len(encoded_header) % 8)
    path.with_suffix(".tmp").write_bytes(struct.pack("<Q", len(encoded_header)) + encoded_header + data)
    path.with_suffix(".tmp").replace(path)


def write_tiny_adapter(directory):
    """Writes a rank-1 adapter for h.0.attn.c_proj."""
    directory.mkdir()
    down = np.random.default_rng(0).normal(0, 0.3, (1, HIDDEN_SIZE))
    tensors = {"h.0.attn.c_proj.lora_A.weight": down, "h.0.attn.c_proj.lora_B.weight": down.T}
    write_safetensors(directory / "adapter_model.safetensors", tensors)
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["h.0.attn.c_proj"]}
    (directory / "adapter_config.json").write_text(json.dumps(config))


def write_tiny_model(directory, seed=0):
    write_safetensors(directory / "model.safetensors", create_weights(seed))
    config = {"model_type": "gpt2", "n_layer": LAYER_COUNT, "n_head": 2, "n_embd": HIDDEN_SIZE}
    config |= {"n_positions": CONTEXT_LENGTH, "vocab_size": EOS_ID + 1, "bos_token_id": EOS_ID, "eos_token_id": EOS_ID}
    (directory / "config.json").write_text(json.dumps(config))
    # GPT-2's vocabulary spells an unprintable byte as a character from U+0100 on.
    unprintable = [*range(33), *range(127, 161), 173]
    vocabulary = {chr(256 + unprintable.index(byte) if byte in unprintable else byte): byte for byte in range(256)}
    (directory / "vocab.json").write_text(json.dumps(vocabulary | {"##": 256, "<|endoftext|>": EOS_ID}))
    (directory / "merges.txt").write_text("#version: 0.2\n# #\n")
    return directory
