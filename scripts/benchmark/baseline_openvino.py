"""OpenVINO with a stateful model. A setting names the compute type and the cache type, as in `f32-f32` or `bf16-u8`."""

import numpy as np
import openvino

from engine import EngineOptions, FloatArray, StepwiseEngine, TokenArray


class BaselineEngine(StepwiseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        compute_type, cache = options.setting.split("-")
        properties = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": options.threads,
            "INFERENCE_PRECISION_HINT": compute_type,  # The default is bf16 on CPUs that support it.
            "KV_CACHE_PRECISION": cache,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128 if options.precision == "int8" else 0,
        }
        path = options.weights / "model.xml"
        self.compiled = openvino.Core().compile_model(path, "CPU", properties)
        self.request = self.compiled.create_infer_request()
        self.position = 0
        self.version_text = f"OpenVINO {openvino.__version__.partition('-')[0]}"

    def reset(self, sequence_count: int, capacity: int) -> None:
        self.position = 0
        self.request.reset_state()

    def forward(self, ids: TokenArray, all_logits: bool = False) -> FloatArray:
        sequence_count, token_count = ids.shape
        inputs = {
            "ids": ids,
            "positions": np.arange(self.position, self.position + token_count),
            "beam_idx": np.arange(sequence_count, dtype=np.int32),
            "first_row": np.array([0 if all_logits else token_count - 1]),
        }
        self.position += token_count
        return np.asarray(self.request.infer(inputs, share_inputs=True, share_outputs=True)[0])
