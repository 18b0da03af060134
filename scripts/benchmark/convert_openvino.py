"""Write GPT-2 as a stateful OpenVINO model, in the form that its CPU plug-in fuses into cached attention.

int8 is OpenVINO's default format for language models: asymmetric uint8 with a scale for each output channel.
"""

from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino import opset13
from openvino.op.util import Variable, VariableInfo

from checkpoint import Checkpoint
from engine import FloatArray

ops: Any = opset13


class Graph:
    def __init__(self, checkpoint: Checkpoint, is_quantized: bool) -> None:
        self.config, self.tensors, self.is_quantized = checkpoint.config, checkpoint.tensors, is_quantized
        self.head_count = self.config["n_head"]
        self.head_size = self.config["n_embd"] // self.head_count
        self.ids = ops.parameter([-1, -1], np.int64, name="ids")
        self.positions = ops.parameter([-1], np.int64, name="positions")
        self.beams = ops.parameter([-1], np.int32, name="beam_idx")
        self.first_row = ops.parameter([1], np.int64, name="first_row")
        self.sinks: list[Any] = []

    def add_matrix(self, values: FloatArray) -> Any:
        values = np.ascontiguousarray(values)
        if not self.is_quantized:
            return ops.constant(values)
        low, high = values.min(1, keepdims=True, initial=0), values.max(1, keepdims=True, initial=1e-12)
        scale = (high - low) / np.float32(255)
        zero_point = np.rint(-low / scale)
        quantized = np.clip(np.rint(values / scale) + zero_point, 0, 255)
        quantized_node, zero_node = (
            ops.convert(ops.constant(part.astype(np.uint8)), "f32") for part in (quantized, zero_point)
        )
        return ops.multiply(ops.subtract(quantized_node, zero_node), ops.constant(scale))

    def add_vector(self, name: str) -> Any:
        return ops.constant(self.tensors[name].reshape(1, 1, -1))

    def add_linear(self, hidden_states: Any, name: str) -> Any:
        product = ops.matmul(hidden_states, self.add_matrix(self.tensors[f"{name}.weight"].T), False, True)
        return ops.add(product, self.add_vector(f"{name}.bias"))

    def add_layer_norm(self, hidden_states: Any, name: str) -> Any:
        normalized = ops.mvn(hidden_states, np.array([-1]), True, self.config["layer_norm_epsilon"], "inside_sqrt")
        return ops.add(ops.multiply(normalized, self.add_vector(f"{name}.weight")), self.add_vector(f"{name}.bias"))

    def append_to_cache(self, new: Any, name: str) -> Any:
        variable_info = VariableInfo()
        variable_info.data_shape = openvino.PartialShape([-1, self.head_count, -1, self.head_size])
        variable_info.data_type, variable_info.variable_id = openvino.Type.f32, name
        variable = Variable(variable_info)
        batch = ops.gather(ops.shape_of(self.ids), np.array([0]), 0)
        shape = ops.concat([batch, ops.constant(np.array([self.head_count, 0, self.head_size]))], 0)
        past = ops.read_value(ops.broadcast(ops.constant(np.float32(0)), shape), variable)
        present = ops.concat([ops.gather(past, self.beams, 0), new], 2)
        self.sinks.append(ops.assign(present, variable))
        return present

    def add_attention(self, hidden_states: Any, layer: int) -> Any:
        order, head_shape = np.array([0, 2, 1, 3]), np.array([0, 0, self.head_count, self.head_size])
        parts = ops.split(self.add_linear(hidden_states, f"h.{layer}.attn.c_attn"), 2, 3).outputs()
        query, key, value = (ops.transpose(ops.reshape(part, head_shape, True), order) for part in parts)
        key, value = self.append_to_cache(key, f"key.{layer}"), self.append_to_cache(value, f"value.{layer}")
        # The fused operator aligns its causal mask with the end of the KV cache. validate_outputs checks this.
        attention_output = ops.scaled_dot_product_attention(query, key, value, causal=True)
        merged = ops.reshape(ops.transpose(attention_output, order), np.array([0, 0, self.config["n_embd"]]), True)
        return self.add_linear(merged, f"h.{layer}.attn.c_proj")

    def build_model(self) -> Any:
        embedding = self.add_matrix(self.tensors["wte.weight"])
        position_embeddings = ops.gather(ops.constant(self.tensors["wpe.weight"]), self.positions, 0)
        hidden_states = ops.add(ops.gather(embedding, self.ids, 0), position_embeddings)
        for layer in range(self.config["n_layer"]):
            hidden_states = ops.add(
                hidden_states, self.add_attention(self.add_layer_norm(hidden_states, f"h.{layer}.ln_1"), layer)
            )
            hidden = ops.gelu(
                self.add_linear(self.add_layer_norm(hidden_states, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"), "tanh"
            )
            hidden_states = ops.add(hidden_states, self.add_linear(hidden, f"h.{layer}.mlp.c_proj"))
        output_rows = ops.slice(hidden_states, self.first_row, np.array([2**31]), np.array([1]), np.array([1]))
        logits = ops.matmul(self.add_layer_norm(output_rows, "ln_f"), embedding, False, True)
        parameters = [self.ids, self.positions, self.beams, self.first_row]
        return openvino.Model([ops.result(logits)], self.sinks, parameters, "gpt2")


def convert(checkpoint: Checkpoint, precision: str, output_directory: Path) -> None:
    openvino.save_model(
        Graph(checkpoint, precision == "int8").build_model(), output_directory / "model.xml", compress_to_fp16=False
    )
