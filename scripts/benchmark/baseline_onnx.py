"""ONNX Runtime, with a cache that is updated in place. The int8 settings are `dynamic` and `blockwise`."""

import numpy as np
import onnxruntime

from engine import EngineOptions, FloatArray, StepwiseEngine, TokenArray


class BaselineEngine(StepwiseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        onnxruntime.disable_telemetry_events()
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = options.threads
        session_options.inter_op_num_threads = 1
        path = options.weights / f"{options.setting}.onnx"
        self.session = onnxruntime.InferenceSession(path, session_options, providers=["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.config = options.read_config()
        self.cache: FloatArray = np.zeros((0, 0, 0, 0, 0), np.float32)
        self.output: FloatArray = np.zeros(0, np.float32)
        self.position = 0
        self.version_text = f"ONNX Runtime {onnxruntime.__version__}"

    def reset(self, sequence_count: int, capacity: int) -> None:
        self.position = 0
        head_count = self.config["n_head"]
        shape = (2 * self.config["n_layer"], sequence_count, head_count, capacity, self.config["n_embd"] // head_count)
        if self.cache.shape[1] == sequence_count and self.cache.shape[3] >= capacity:
            return
        self.cache = np.zeros(shape, np.float32)
        for index, layer_cache in enumerate(self.cache):
            self.binding.bind_input(f"past.{index}", "cpu", 0, np.float32, layer_cache.shape, layer_cache.ctypes.data)
            self.binding.bind_output(
                f"present.{index}", "cpu", 0, np.float32, layer_cache.shape, layer_cache.ctypes.data
            )

    def forward(self, ids: TokenArray, all_logits: bool = False) -> FloatArray:
        sequence_count, token_count = ids.shape
        end = self.position + token_count
        inputs = {
            "ids": np.ascontiguousarray(ids),
            "positions": np.arange(self.position, end),
            "last_positions": np.full(sequence_count, end - 1, np.int32),
            "length": np.array([end], np.int32),
            "first_row": np.array([0 if all_logits else token_count - 1]),
        }
        for name, value in inputs.items():
            self.binding.bind_cpu_input(name, value)
        shape = (sequence_count, token_count if all_logits else 1, self.config["vocab_size"])
        size = shape[0] * shape[1] * shape[2]
        if self.output.size < size:
            self.output = np.empty(size, np.float32)
        self.binding.bind_output("logits", "cpu", 0, np.float32, shape, self.output.ctypes.data)
        self.session.run_with_iobinding(self.binding)
        self.position = end
        return self.output[:size].reshape(shape)
