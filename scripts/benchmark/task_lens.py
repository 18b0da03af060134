"""The tasks in TransformerLens, batched, with hooks only where they are needed."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformer_lens import TransformerBridge

from catalog import LOOP_NEW_TOKENS
from engine import TEMPERATURE, TOP_K, EngineOptions
from tasks import AttributionTasks


def _compute_logit_difference(logits: Any, batch: dict[str, Any]) -> Any:
    target, versus = (logits[:, -1].gather(1, torch.tensor(batch[name])) for name in ("target", "versus"))
    return (target - versus).sum()


class Tasks(AttributionTasks):
    def __init__(self, options: EngineOptions, inputs: Path, work_directory: Path) -> None:
        torch.set_num_threads(options.threads)
        torch.set_grad_enabled(False)
        self.model = TransformerBridge.boot_transformers(str(options.model), device="cpu")
        super().__init__(
            options, inputs, work_directory, lambda text: self.model.to_tokens(text, prepend_bos=False)[0].tolist()
        )
        layers = range(self.config["n_layer"])
        self.neuron_hook_names = [f"blocks.{layer}.mlp.hook_post" for layer in layers]
        self.head_hook_names = [f"blocks.{layer}.attn.hook_z" for layer in layers]
        self.version_text = f"TransformerLens {version('transformer-lens')}"

    def _record_activations(self, ids: Any, sites: list[str]) -> tuple[Any, list[Any]]:
        activations: list[Any] = []
        hooks = [(site, lambda values, hook: activations.append(values)) for site in sites]
        return self.model.run_with_hooks(torch.as_tensor(ids), fwd_hooks=hooks), activations

    def estimate_effects(self, batch: dict[str, Any]) -> Any:
        _, clean = self._record_activations(batch["clean"], self.neuron_hook_names)
        with torch.enable_grad():
            logits, corrupt = self._record_activations(batch["corrupt"], self.neuron_hook_names)
            gradients = torch.autograd.grad(_compute_logit_difference(logits, batch), corrupt)
        return torch.stack([((a - b) * g).sum((0, 1)) for a, b, g in zip(clean, corrupt, gradients, strict=True)])

    def build_head_patcher(self, batch: dict[str, Any]) -> Callable[[int, int], float]:
        _, clean = self._record_activations(batch["clean"], self.head_hook_names)
        corrupt = torch.tensor(batch["corrupt"])
        unpatched = _compute_logit_difference(self.model(corrupt), batch)

        def compute_effect(layer: int, head: int) -> float:
            def patch(values: Any, hook: Any) -> Any:
                values[:, :, head] = clean[layer][:, :, head]
                return values

            logits = self.model.run_with_hooks(corrupt, fwd_hooks=[(self.head_hook_names[layer], patch)])
            return float(_compute_logit_difference(logits, batch) - unpatched)

        return compute_effect

    def generate(self, prompt: str) -> object:
        sampler = {"temperature": TEMPERATURE, "top_k": TOP_K}
        return self.model.generate(prompt, max_new_tokens=LOOP_NEW_TOKENS, stop_at_eos=False, verbose=False, **sampler)

    def record_activations(self, prompt: str) -> object:
        return self.model.run_with_cache(
            self.model.to_tokens(prompt, prepend_bos=False), names_filter=self.neuron_hook_names
        )
