"""Write GPT-2 with ONNX Runtime's fused operators: cached attention, residual plus norm, and bias plus GELU."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data
from onnxruntime.quantization import QuantType, quantize_dynamic

from checkpoint import Checkpoint
from engine import FloatArray

CONTRIB_DOMAIN = "com.microsoft"
QUANT_BLOCK_SIZE = 128


class Graph:
    def __init__(self, checkpoint: Checkpoint, blockwise: bool, data: BinaryIO) -> None:
        self.data = data
        self.config, self.tensors, self.blockwise = checkpoint.config, checkpoint.tensors, blockwise
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add_constant(self, value: Any) -> str:
        name = f"constant.{len(self.constants)}"
        array = np.ascontiguousarray(value)
        if array.ndim <= 1:
            tensor = numpy_helper.from_array(array, name)
        else:  # Stream matrices to disk, to avoid four copies of GPT-2 XL in memory.
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=name, data_type=kind, dims=array.shape, raw_data=b"")
            set_external_data(tensor, Path(self.data.name).name, self.data.tell(), array.nbytes)
            tensor.ClearField("raw_data")
            self.data.write(array.data)
        self.constants.append(tensor)
        return name

    def add_weight(self, name: str) -> str:
        return self.add_constant(self.tensors[name])

    def add_node(self, kind: str, inputs: list[str], extra_outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        name = f"{kind}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name, *extra_outputs], name=name, **attributes))
        return name

    def add_matmul(self, hidden_states: str, matrix: FloatArray) -> str:
        if not self.blockwise:
            return self.add_node("MatMul", [hidden_states, self.add_constant(matrix)])
        inputs, outputs = matrix.shape
        block_size = QUANT_BLOCK_SIZE if inputs % QUANT_BLOCK_SIZE == 0 else 32
        blocks = matrix.T.reshape(outputs, -1, block_size)
        scales = np.maximum(np.abs(blocks).max(-1), np.float32(1e-12)) / np.float32(127)
        quantized = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        operands = [hidden_states, self.add_constant(quantized), self.add_constant(scales)]
        shape: dict[str, Any] = {"K": inputs, "N": outputs, "block_size": block_size}
        return self.add_node("MatMulNBits", operands, domain=CONTRIB_DOMAIN, bits=8, accuracy_level=4, **shape)

    def add_linear(self, hidden_states: str, name: str) -> tuple[str, str]:
        """Return the product and its bias, which the next operator adds."""
        return self.add_matmul(hidden_states, self.tensors[f"{name}.weight"]), self.add_weight(f"{name}.bias")

    def add_skip_layer_norm(self, residual: str, update: str, bias: str, norm: str) -> tuple[str, str]:
        inputs = [residual, update, self.add_weight(f"{norm}.weight"), self.add_weight(f"{norm}.bias"), bias]
        total, epsilon = f"{norm}.residual", self.config["layer_norm_epsilon"]
        return total, self.add_node(
            "SkipLayerNormalization", inputs, ("", "", total), domain=CONTRIB_DOMAIN, epsilon=epsilon
        )

    def add_attention(self, hidden_states: str, layer: int) -> str:
        packed = self.add_node("Add", list(self.add_linear(hidden_states, f"h.{layer}.attn.c_attn")))
        inputs = [packed, "", "", f"past.{2 * layer}", f"past.{2 * layer + 1}", "last_positions", "length"]
        present, head_count = (f"present.{2 * layer}", f"present.{2 * layer + 1}"), self.config["n_head"]
        return self.add_node(
            "GroupQueryAttention", inputs, present, domain=CONTRIB_DOMAIN, num_heads=head_count, kv_num_heads=head_count
        )

    def add_network(self) -> None:
        tokens = self.add_node("Gather", [self.add_weight("wte.weight"), "ids"])
        residual = self.add_node("Add", [tokens, self.add_node("Gather", [self.add_weight("wpe.weight"), "positions"])])
        first_norm = [residual, self.add_weight("h.0.ln_1.weight"), self.add_weight("h.0.ln_1.bias")]
        hidden_states = self.add_node("LayerNormalization", first_norm, epsilon=self.config["layer_norm_epsilon"])
        layer_count = self.config["n_layer"]
        for layer in range(layer_count):
            update = self.add_linear(self.add_attention(hidden_states, layer), f"h.{layer}.attn.c_proj")
            residual, hidden_states = self.add_skip_layer_norm(residual, *update, f"h.{layer}.ln_2")
            hidden = self.add_node(
                "FastGelu", list(self.add_linear(hidden_states, f"h.{layer}.mlp.c_fc")), domain=CONTRIB_DOMAIN
            )
            next_norm = f"h.{layer + 1}.ln_1" if layer + 1 < layer_count else "ln_f"
            residual, hidden_states = self.add_skip_layer_norm(
                residual, *self.add_linear(hidden, f"h.{layer}.mlp.c_proj"), next_norm
            )
        output_rows = self.add_node(
            "Slice", [hidden_states, "first_row", self.add_constant([2**31]), self.add_constant([1])]
        )
        self.add_matmul(output_rows, self.tensors["wte.weight"].T)
        self.nodes[-1].output[0] = "logits"

    def build_model(self) -> Any:
        self.add_network()
        make_value_info, head_count = helper.make_tensor_value_info, self.config["n_head"]
        inputs = [
            make_value_info("ids", TensorProto.INT64, ["batch", "tokens"]),
            make_value_info("positions", TensorProto.INT64, ["tokens"]),
            make_value_info("last_positions", TensorProto.INT32, ["batch"]),
            make_value_info("length", TensorProto.INT32, [1]),
            make_value_info("first_row", TensorProto.INT64, [1]),
        ]
        outputs = [make_value_info("logits", TensorProto.FLOAT, ["batch", "rows", self.config["vocab_size"]])]
        cache_shape = ["batch", head_count, "capacity", self.config["n_embd"] // head_count]
        for index in range(2 * self.config["n_layer"]):
            inputs.append(make_value_info(f"past.{index}", TensorProto.FLOAT, cache_shape))
            outputs.append(make_value_info(f"present.{index}", TensorProto.FLOAT, cache_shape))
        graph = helper.make_graph(self.nodes, "gpt2", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def _write_model(checkpoint: Checkpoint, path: Path, blockwise: bool) -> None:
    with path.with_suffix(".data").open("wb") as data:
        model = Graph(checkpoint, blockwise, data).build_model()
    onnx.save(model, path)


def convert(checkpoint: Checkpoint, precision: str, output_directory: Path) -> None:
    _write_model(checkpoint, output_directory / "default.onnx", blockwise=False)
    if precision == "fp32":
        return
    _write_model(checkpoint, output_directory / "blockwise.onnx", blockwise=True)
    quantize_dynamic(
        output_directory / "default.onnx",
        output_directory / "dynamic.onnx",
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        weight_type=QuantType.QInt8,
        use_external_data_format=True,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
