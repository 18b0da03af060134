"""Write a GGUF file in F32, F16 or Q8_0, and build the native driver that times llama.cpp end to end."""

import subprocess
import sysconfig
from pathlib import Path

import gguf
import numpy as np

from checkpoint import Checkpoint
from engine import FloatArray

BLOCK_NAMES = {
    "ln_1": "attn_norm",
    "attn.c_attn": "attn_qkv",
    "attn.c_proj": "attn_output",
    "ln_2": "ffn_norm",
    "mlp.c_fc": "ffn_up",
    "mlp.c_proj": "ffn_down",
}


def _convert_tensors(checkpoint: Checkpoint) -> dict[str, FloatArray]:
    source = checkpoint.tensors
    tensors = {"token_embd.weight": source["wte.weight"], "position_embd.weight": source["wpe.weight"]}
    for tensor_type in ("weight", "bias"):
        tensors[f"output_norm.{tensor_type}"] = source[f"ln_f.{tensor_type}"]
        for layer in range(checkpoint.config["n_layer"]):
            for source_name, gguf_name in BLOCK_NAMES.items():
                tensors[f"blk.{layer}.{gguf_name}.{tensor_type}"] = np.ascontiguousarray(
                    source[f"h.{layer}.{source_name}.{tensor_type}"].T
                )
    return tensors


def _write_gguf(checkpoint: Checkpoint, path: Path, precision: str) -> None:
    config = checkpoint.config
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(checkpoint.read_vocabulary())
    writer.add_token_merges(checkpoint.read_merges())
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    tensor_type = gguf.GGMLQuantizationType.Q8_0 if precision == "int8" else gguf.GGMLQuantizationType.F16
    for name, tensor in _convert_tensors(checkpoint).items():
        if precision != "fp32" and tensor.ndim == 2 and name != "position_embd.weight":
            writer.add_tensor(name, gguf.quantize(tensor, tensor_type), raw_dtype=tensor_type)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _build_driver(path: Path) -> None:
    packages = Path(sysconfig.get_paths()["platlib"])
    headers = next(packages.glob("**/include/llama.h")).parent
    libraries = packages / "llama_cpp" / "lib"
    source = Path(__file__).with_name("llama_driver.cpp")
    flags = [f"-I{headers}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    subprocess.run(["c++", "-O2", "-std=c++17", str(source), "-o", str(path), *flags], check=True)


def convert(checkpoint: Checkpoint, precision: str, output_directory: Path) -> None:
    if precision == "fp32":
        _build_driver(output_directory / "driver")
    _write_gguf(checkpoint, output_directory / "model.gguf", precision)
