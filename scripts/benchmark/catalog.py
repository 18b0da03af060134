"""Benchmark cases and the candidates measured in each. Needs only the standard library."""

from dataclasses import dataclass, field
from pathlib import Path

from command_cases import COMMAND_CASES

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PROMPTS_PATH = SCRIPT_DIRECTORY / "prompts.txt"
CONTEXT_LENGTH = 1024
NEW_TOKEN_COUNT = 128
SENTENCE_COUNT = 200
CHECK_PROMPT = "The dog"
CHECK_TOKEN_COUNT = 8
END_TO_END_PROMPT = "The Eiffel Tower is in the city of"
END_TO_END_TOKEN_COUNTS = {"first-token": 1, "64-tokens": 64}
LOOP_PROMPT_TOKENS, LOOP_NEW_TOKENS = 15, 20

# Each case's title and unit, in the order of the report.
CASES = {
    "sampled": ("Generation, sampling", "tokens/s"),
    "greedy": ("Generation, greedy", "tokens/s"),
    "decode-0": ("Decode, no speculative decoding", "tokens/s"),
    "batch-16": ("Decode, batch of 16", "tokens/s"),
    "prefill-32": ("Prefill of 32 tokens", "tokens/s"),
    "prefill-512": ("Prefill of 512 tokens", "tokens/s"),
    "score-1024": ("Scoring 1,024 tokens", "tokens/s"),
    "sentences": ("Scoring sentences", "tokens/s"),
    "first-token": ("End to end, first token", "s"),
    "64-tokens": ("End to end, 64 tokens", "s"),
    "choices-1": ("1 choice after a 600-token prefix", "questions/s"),
    "choices-8": ("8 choices after a 600-token prefix", "questions/s"),
    "questions-0": ("Multiple choice, 0-shot", "questions/s"),
    "questions-5": ("Multiple choice, 5-shot", "questions/s"),
    "attribute": ("Attribution patching, all neurons", "pairs/s"),
    "attribute-20": ("Attribution patching, top 20 verified", "pairs/s"),
    "heads": ("Activation patching, all heads", "pairs/s"),
    "loop-generate": ("Python loop of 20-token generations", "calls/s"),
    "loop-activations": ("Python loop of MLP activations", "calls/s"),
    "loop-sentences": ("Python: MLP activations of 200 sentences", "tokens/s"),
    "python-start": ("Python: import, load and first token", "s"),
    "python-call": ("Python: tokenizing one word", "µs"),
    "memory": ("Peak memory, full context, no draft model", "MB"),
    **{name: (case.title, "s") for name, case in COMMAND_CASES.items()},
    "quality": ("Error against fp32", ""),
}
GENERATION_CASES = ("sampled", "greedy")
SINGLE_ROW_CASES = (*GENERATION_CASES, "decode-0")
BATCHED_CASES = ("batch-16", "prefill-32", "prefill-512", "score-1024", "sentences")
THROUGHPUT_CASES = (*SINGLE_ROW_CASES, *BATCHED_CASES)
CHOICE_CASES = ("choices-1", "choices-8")
QUESTION_CASES = ("questions-0", "questions-5")
LOOP_CASES = ("loop-generate", "loop-activations")

GPT2_CLI = "gpt2"
GPT2_MODULE = "gpt2-python"
PREVIOUS_BUILD = "previous"
ROOFLINE = "roofline"


@dataclass(frozen=True)
class Candidate:
    """An engine in one precision."""

    engine: str
    mode: str
    setting: str = ""


@dataclass(frozen=True)
class BaselineMode:
    """One precision of a baseline: the cases in which it is competitive, and its fastest settings."""

    competitive_cases: tuple[str, ...]
    setting: str
    batched_setting: str = ""
    untimed_settings: tuple[str, ...] = ()  # Their perplexity is unusable, so only their error is measured.

    def get_setting(self, case: str) -> str:
        return self.batched_setting if self.batched_setting and case in BATCHED_CASES else self.setting


@dataclass(frozen=True)
class Baseline:
    module: str
    packages: tuple[str, ...] = ()
    modes: dict[str, BaselineMode] = field(default_factory=dict)


# The settings and the competitive cases were selected on an AMD Zen 5.
BASELINES = {
    "llama.cpp": Baseline(
        "llama",
        ("gguf", "llama-cpp-python"),
        {
            "fp32": BaselineMode((*SINGLE_ROW_CASES, *END_TO_END_TOKEN_COUNTS), "plain-f32", "flash-f16"),
            "f16": BaselineMode(SINGLE_ROW_CASES, "plain-f16", "flash-f16"),
            "int8": BaselineMode(SINGLE_ROW_CASES, "plain-f32", "flash-f16"),
        },
    ),
    "onnxruntime": Baseline(
        "onnx",
        ("onnx", "onnxruntime"),
        {
            "fp32": BaselineMode(THROUGHPUT_CASES, "default"),
            "int8": BaselineMode(THROUGHPUT_CASES, "blockwise", untimed_settings=("dynamic",)),
        },
    ),
    "openvino": Baseline(
        "openvino",
        ("openvino",),
        {
            "fp32": BaselineMode(BATCHED_CASES, "f32-f32"),
            "bf16": BaselineMode(BATCHED_CASES, "bf16-bf16"),
            "int8": BaselineMode(BATCHED_CASES, "bf16-u8"),
        },
    ),
    "transformers": Baseline(
        "transformers",
        (),
        {"fp32": BaselineMode((), "onednn"), "bf16": BaselineMode((), "onednn"), "int8": BaselineMode((), "fbgemm")},
    ),
    "ctranslate2": Baseline(
        "ctranslate2",
        ("ctranslate2",),
        {"fp32": BaselineMode(("beams",), "default"), "int8": BaselineMode((), "default")},
    ),
}
# Libraries that run end-to-end tasks, each through a task_*.py script.
TASK_LIBRARIES = {
    "pytorch": Baseline(
        "pytorch",
        ("orjson",),
        {
            "fp32": BaselineMode(
                (
                    "attribute",
                    "heads",
                    *LOOP_CASES,
                    "loop-sentences",
                    "dump-960",
                    "tokenize-corpus",
                    "detokenize-corpus",
                ),
                "",
            )
        },
    ),
    "transformer-lens": Baseline(
        "lens", ("transformer-lens",), {"fp32": BaselineMode(("attribute", "heads", *LOOP_CASES), "")}
    ),
    "lm-eval": Baseline("harness", ("lm-eval", "accelerate"), {"fp32": BaselineMode(QUESTION_CASES, "")}),
    GPT2_MODULE: Baseline(
        "module",
        (),
        {
            "fp32": BaselineMode((*LOOP_CASES, "loop-sentences", "python-start", "python-call"), ""),
            "int16": BaselineMode((*LOOP_CASES, "loop-sentences"), ""),
        },
    ),
}
GPT2_CASES = {
    "fp32": (
        *THROUGHPUT_CASES,
        *END_TO_END_TOKEN_COUNTS,
        *CHOICE_CASES,
        *QUESTION_CASES,
        "attribute",
        "attribute-20",
        "heads",
        "memory",
        *COMMAND_CASES,
    ),
    "int16": (*THROUGHPUT_CASES, "memory", "quality"),
    "int8": (*THROUGHPUT_CASES, "memory", "quality"),
}
PREVIOUS_BUILD_CASES = {"fp32": (*THROUGHPUT_CASES, *END_TO_END_TOKEN_COUNTS, *COMMAND_CASES), "int8": THROUGHPUT_CASES}
ENGINES = (GPT2_CLI, PREVIOUS_BUILD, ROOFLINE, *BASELINES, *TASK_LIBRARIES)
MODES = (*GPT2_CASES, "f16", "bf16")


def list_candidates(case: str, all_baselines: bool) -> list[Candidate]:
    """Return the candidates for `case`. The quality case covers every reduced-precision setting."""
    candidates = [Candidate(GPT2_CLI, mode) for mode, cases in GPT2_CASES.items() if case in cases]
    candidates += [Candidate(PREVIOUS_BUILD, mode) for mode, cases in PREVIOUS_BUILD_CASES.items() if case in cases]
    candidates += [Candidate(ROOFLINE, "fp32")] if case in COMMAND_CASES else []
    for name, baseline in (BASELINES | TASK_LIBRARIES).items():
        for precision, mode in baseline.modes.items():
            cases = (
                (*mode.competitive_cases, *THROUGHPUT_CASES)
                if all_baselines and name in BASELINES
                else mode.competitive_cases
            )
            if case in cases:
                candidates.append(Candidate(name, precision, mode.get_setting(case)))
            elif case == "quality" and name in BASELINES and precision != "fp32":
                settings = {*map(mode.get_setting, cases), *mode.untimed_settings}
                candidates += [Candidate(name, precision, setting) for setting in sorted(settings)]
    return candidates
