"""transformers on PyTorch. The setting selects kernels: `stock`, `linear`, `onednn`, or `fbgemm` (int8 only)."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.pytorch_utils import Conv1D

from engine import EngineOptions, FloatArray, StepwiseEngine, TokenArray


def _use_linear_layers(model: Any) -> None:
    """Swap GPT-2's Conv1D for nn.Linear, the only layer that PyTorch prepacks or quantizes."""
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Conv1D):
                linear = torch.nn.Linear(child.nx, child.nf, device="meta")
                linear.weight = torch.nn.Parameter(child.weight.T.contiguous())
                linear.bias = child.bias
                setattr(parent, name, linear)


def _prepack_weights(layer: Any) -> None:
    """Send a linear layer to oneDNN with packed weights, as torch.compile does for a frozen model."""
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 128)
    layer.weight = None
    layer.forward = lambda rows: torch.ops.mkldnn._linear_pointwise(rows, weight, layer.bias, "none", [], "")


def _quantize_blocks(model: Any, backend_name: str) -> None:
    """Keep the LM head in fp32: per-tensor quantization of its input makes GPT-2 repeat one token."""
    quantization: Any = torch.ao.quantization
    backends: Any = torch.backends
    backends.quantized.engine = backend_name
    layers = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
    quantization.quantize_dynamic(model.transformer, layers, inplace=True)


def load_model(options: EngineOptions) -> Any:
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    auto_model: Any = transformers.AutoModelForCausalLM
    dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
    return auto_model.from_pretrained(
        options.model, dtype=dtype, attn_implementation="sdpa", activation_function="gelu_pytorch_tanh"
    ).eval()


class BaselineEngine(StepwiseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self.model = load_model(options)
        if options.setting != "stock":
            _use_linear_layers(self.model)
        if options.precision == "int8":
            _quantize_blocks(self.model, options.setting)
        if options.setting == "onednn" or options.precision == "int8":
            for layer in self.model.modules():
                if isinstance(layer, torch.nn.Linear):
                    _prepack_weights(layer)
        self.cache: Any = None
        self.version_text = f"transformers {transformers.__version__} on PyTorch {torch.__version__.partition('+')[0]}"

    def reset(self, sequence_count: int, capacity: int) -> None:
        self.cache = None

    def forward(self, ids: TokenArray, all_logits: bool = False) -> FloatArray:
        with torch.inference_mode():
            output = self.model(
                torch.from_numpy(ids),
                past_key_values=self.cache,
                use_cache=not all_logits,
                logits_to_keep=0 if all_logits else 1,
            )
        self.cache = output.past_key_values
        return np.asarray(output.logits.float().numpy())
