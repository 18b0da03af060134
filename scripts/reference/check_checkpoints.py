"""Saves a model with torch and peft in each supported form, and compares gpt2's log-probabilities with theirs.

Without --model it uses a tiny random model. `--output tests/golden/checkpoints` then rewrites the tests' fixtures.
"""

import argparse
import copy
import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel

IDS = [3, 17, 9, 1, 22, 9, 5, 14]
TOLERANCE = 1e-3
ADDED_TOKEN_COUNT = 2
LINEAR_MODULES = ["c_attn", "c_proj", "c_fc"]
# The keywords of LoraConfig for each adapter.
ADAPTERS: dict[str, dict[str, Any]] = {
    "lora": {},
    "lora_bin_f16": {"target_modules": LINEAR_MODULES},
    "rslora": {"use_rslora": True, "target_modules": "all-linear"},
    "dora": {"use_dora": True, "target_modules": LINEAR_MODULES},
    "dora_embeddings": {"use_dora": True, "target_modules": ["wte", "wpe", "lm_head"]},
    "patterns": {
        "target_modules": r".*\.(c_fc|c_attn)",
        "rank_pattern": {r"h\.1\.mlp\.c_fc": 3, "c_fc": 1},
        "alpha_pattern": {r"^transformer\.h\.0\..*": 7},
    },
    "layers": {"target_modules": LINEAR_MODULES, "layers_to_transform": [1], "exclude_modules": ["attn.c_proj"]},
    "biases": {"bias": "all", "lora_bias": True},
    "saved_biases": {"bias": "all", "modules_to_save": ["ln_f"]},
    "embedding": {"target_modules": ["wte"]},
    "head": {"target_modules": ["lm_head", "c_fc"]},
    "tied_embedding": {"target_modules": ["lm_head"], "ensure_weight_tying": True},
    "saved_head": {"modules_to_save": ["lm_head", "ln_f"]},
    "saved_embedding": {"modules_to_save": ["wte"]},
    "saved_tied": {"modules_to_save": ["lm_head"], "ensure_weight_tying": True},
    "saved_mlp": {"target_modules": LINEAR_MODULES, "modules_to_save": ["h.1.mlp"]},
    "resized": {},
    "resized_saved": {"modules_to_save": ["wte", "lm_head"]},
    "resized_head": {"target_modules": ["lm_head"]},
}


def create_tiny_model() -> Any:
    config = GPT2Config(
        n_layer=2, n_head=2, n_embd=6, n_inner=10, n_positions=8, vocab_size=24, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.6)
    return model


def compute_logprobs(model: Any) -> list[float]:
    logprobs = model.eval().float()(torch.tensor([IDS])).logits[0].detach().log_softmax(-1)
    return [float(logprobs[position, token]) for position, token in enumerate(IDS[1:])]


def create_strided_view(tensor: Any) -> Any:
    """Returns the same values, transposed in memory or as every other element of a larger storage."""
    return tensor.T.contiguous().T if tensor.ndim == 2 else torch.stack([-tensor, tensor], -1)[..., 1]


def add_masks(state: dict[str, Any]) -> dict[str, Any]:
    """Adds the buffers that transformers stored before version 4.30."""
    mask = torch.ones(8, 8, dtype=torch.uint8).tril().view(1, 1, 8, 8)
    return state | {"transformer.h.0.attn.bias": mask, "transformer.h.0.attn.masked_bias": torch.tensor(-1e4)}


def save_state(convert: Callable[[Any], Any] = lambda state: state, **options: Any) -> Callable[[Any, Path], None]:
    return lambda model, directory: torch.save(convert(model.state_dict()), directory / "pytorch_model.bin", **options)


def save_shards(model: Any, directory: Path) -> None:
    state = model.state_dict()
    weight_map = {name: f"pytorch_model-0000{1 + index % 2}-of-00002.bin" for index, name in enumerate(state)}
    for shard in set(weight_map.values()):
        torch.save({name: state[name] for name in state if weight_map[name] == shard}, directory / shard)
    (directory / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))


def convert_each(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda state: OrderedDict((name, convert(tensor)) for name, tensor in state.items())


LEGACY = {"_use_new_zipfile_serialization": False}
CHECKPOINTS = {
    "zip": (torch.float32, save_state()),
    "zip_bf16": (torch.bfloat16, save_state(pickle_protocol=4)),
    "zip_strided": (torch.float32, save_state(convert_each(create_strided_view))),
    "zip_sharded": (torch.float32, save_shards),
    "legacy": (torch.float32, save_state(add_masks, **LEGACY)),
    "legacy_f16": (
        torch.float16,
        save_state(convert_each(lambda x: torch.nn.Parameter(create_strided_view(x))), **LEGACY),
    ),
}


def write_checkpoint(base: Any, name: str, directory: Path) -> dict[str, Any]:
    dtype, save_weights = CHECKPOINTS[name]
    model = copy.deepcopy(base).to(dtype)
    model.config.save_pretrained(directory)
    save_weights(model, directory)
    return {"logprobs": compute_logprobs(model)}


def write_adapter(base: Any, name: str, directory: Path) -> dict[str, Any]:
    is_resized = name.startswith("resized")
    model = copy.deepcopy(base)
    if is_resized:
        model.resize_token_embeddings(base.config.vocab_size + ADDED_TOKEN_COUNT, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(r=2, lora_alpha=5, task_type="CAUSAL_LM", **ADAPTERS[name]))
    is_bin = name.endswith("bin_f16")
    for parameter in model.parameters():
        if parameter.requires_grad:  # Stands in for training.
            parameter.data += torch.randn_like(parameter) * 0.6 / base.config.n_embd**0.5
            parameter.data = parameter.data.half() if is_bin else parameter.data
    model.save_pretrained(directory, safe_serialization=not is_bin, save_embedding_layers=is_resized or "auto")
    (directory / "README.md").unlink()
    return {"logprobs": compute_logprobs(model), "adapter": model.get_nb_trainable_parameters()[0]}


def run_gpt2(executable: str, *arguments: Any) -> Any:
    return json.loads(subprocess.run([executable, *arguments, "--json", "-q"], stdout=subprocess.PIPE).stdout or "{}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpt2", default="build/gpt2", help="the executable")
    parser.add_argument("--model", help="a model for transformers")
    parser.add_argument("--output", type=Path, help="keep the files and expected.json in this directory")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    base = GPT2LMHeadModel.from_pretrained(arguments.model) if arguments.model else create_tiny_model()

    with tempfile.TemporaryDirectory() as temporary:
        root = arguments.output or Path(temporary)
        cases = {}
        failure_count = 0
        for name in [*CHECKPOINTS, *ADAPTERS]:
            directory = root / name
            expected = cases[name] = (write_checkpoint if name in CHECKPOINTS else write_adapter)(base, name, directory)
            options = ["-m", directory] if name in CHECKPOINTS else ["-m", root / "zip", "--adapter", directory]
            actual = run_gpt2(arguments.gpt2, "score", "--ids", ",".join(map(str, IDS)), *options).get("logprobs")
            error = (
                float((torch.tensor(actual[1:]) - torch.tensor(expected["logprobs"])).abs().max()) if actual else 1e9
            )
            adapter_count = run_gpt2(arguments.gpt2, "params", *options).get("adapter")
            print(
                f"{name:16} error {error:.1e}; adapter parameters {adapter_count}, expected {expected.get('adapter')}"
            )
            failure_count += error > TOLERANCE or adapter_count != expected.get("adapter")
            if not arguments.output and name != "zip":
                shutil.rmtree(directory)
        (root / "expected.json").write_text(json.dumps({"ids": IDS, "cases": cases}) + "\n")
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
