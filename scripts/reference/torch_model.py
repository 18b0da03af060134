"""The reference model in transformers, with PyTorch hooks at gpt2's activation sites."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

# A site, a layer, and a function that reads or changes the [token][column] values in place.
Hook = tuple[str, int, Callable[[Tensor], object]]

ALL = slice(None)

# The module of a block at each site, and whether the site is its input.
SITES = {
    "resid_pre": ("", True),
    "z": ("attn.c_proj", True),
    "attn_out": ("attn.c_proj", False),
    "resid_mid": ("ln_2", True),
    "mlp_pre": ("mlp.c_fc", False),
    "mlp_post": ("mlp.c_proj", True),
    "mlp_out": ("mlp.c_proj", False),
    "resid_post": ("", False),
}


def make_affine_edit(
    factor: float, offset: float | Tensor, columns: slice | int = ALL, rows: slice = ALL
) -> Callable[[Tensor], None]:
    def apply(values: Tensor) -> None:
        values[rows, columns] = values[rows, columns] * factor + offset

    return apply


class TorchModel:
    def __init__(self, name: str, dtype: torch.dtype = torch.float32) -> None:
        self.name = name
        self.lm: Any = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager", dtype=dtype)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.transformer: Any = self.lm.transformer
        config: Any = self.lm.config
        self.layer_count: int = config.n_layer
        self.head_count: int = config.n_head
        self.hidden_size: int = config.n_embd
        self.context_length: int = config.n_positions
        self.eos_token_id: int = self.tokenizer.eos_token_id

    @cached_property
    def float64_model(self) -> "TorchModel":
        return TorchModel(self.name, torch.float64)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids)

    def get_head_columns(self, head: int) -> slice:
        size = self.hidden_size // self.head_count
        return slice(head * size, (head + 1) * size)

    @contextmanager
    def apply_hooks(self, hooks: Iterable[Hook]) -> Iterator[None]:
        handles = [self._register_hook(*hook) for hook in hooks]
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    def _register_hook(self, site: str, layer: int, action: Callable[[Tensor], object]) -> Any:
        path, is_input = SITES[site]
        module = self.transformer.h[layer].get_submodule(path)

        def visit(_module: Any, inputs: Any, output: Any = None) -> None:
            values = inputs if is_input else output
            action((values[0] if isinstance(values, tuple) else values)[0])

        return module.register_forward_pre_hook(visit) if is_input else module.register_forward_hook(visit)

    def compute_hidden_states(self, ids: list[int], hooks: Iterable[Hook] = ()) -> Tensor:
        """Returns the hidden states after the final LayerNorm."""
        with self.apply_hooks(hooks):
            rows: Tensor = self.transformer(torch.tensor([ids]), use_cache=False).last_hidden_state[0]
        return rows

    def unembed(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.lm.lm_head(rows)
        return logits

    def compute_logprobs(self, ids: list[int], hooks: Iterable[Hook] = ()) -> Tensor:
        return self.unembed(self.compute_hidden_states(ids, hooks)).log_softmax(-1)

    def record_activations(self, ids: list[int], sites: list[str], hooks: Iterable[Hook] = ()) -> dict[str, Tensor]:
        """Returns each site as [token][layer][column], and `final_norm` with one layer."""
        activations: dict[str, list[Tensor]] = {site: [] for site in sites}

        def record_values(site: str) -> Callable[[Tensor], None]:
            return lambda values: activations[site].append(values.clone())

        recorders = [(site, layer, record_values(site)) for site in sites for layer in range(self.layer_count)]
        activations["final_norm"] = [self.compute_hidden_states(ids, [*hooks, *recorders])]
        return {site: torch.stack(values, 1) for site, values in activations.items()}

    def compute_attention_patterns(self, ids: list[int]) -> Tensor:
        """As [query][layer][head][key]."""
        return torch.cat(self.transformer(torch.tensor([ids]), output_attentions=True).attentions).permute(2, 0, 1, 3)


def gather_next_token_logprobs(logprobs: Tensor, ids: list[int]) -> Tensor:
    """The log-probability of each token but the first."""
    return logprobs[torch.arange(len(ids) - 1), torch.tensor(ids[1:], dtype=torch.long)]
