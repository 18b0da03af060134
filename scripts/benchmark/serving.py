#!/usr/bin/env python3
"""Benchmark `gpt2 serve` against llama-server and the gpt2 library, on loopback. Run it on an idle Linux machine.

It needs the installed gpt2 module, and shares --workspace with run.py. It prints Markdown tables of medians: tokens/s
and time to first token for concurrent streaming clients, and the longest pause that a long prompt causes in streams.
"""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from itertools import count
from statistics import median
from typing import Any

from catalog import BASELINES, CONTEXT_LENGTH, GPT2_CLI, GPT2_MODULE, NEW_TOKEN_COUNT, PROMPTS_PATH, Candidate
from engine import TEMPERATURE, TOP_K
from options import add_engine_options, add_workspace_option, make_list_parser
from process import BenchmarkError, Command, log
from records import measure_seconds
from server_process import ServerProcess, start_server
from serving_load import RequestBody, Throughput, measure_pause, measure_throughput
from summaries import format_number, format_table
from workspace import Workspace

LLAMA = "llama.cpp"
ENGINES = (GPT2_CLI, GPT2_MODULE, LLAMA)
MODES = ("fp32", "int8")
CLIENT_COUNTS = (1, 4, 8)
# llama-server's defaults for top_p and min_p differ from gpt2's, so every parameter is explicit.
SAMPLING = {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": 1.0, "min_p": 0.0, "ignore_eos": True, "seed": 1}
WARM_UP_TOKEN_COUNT = 16
IDLE_SECONDS = 0.2  # Lets the previous engine's threads stop spinning, and its cancelled requests end.
PAUSE_STREAM_COUNT, PAUSE_STREAM_TOKEN_COUNT = 4, 900
LONG_PROMPT_TOKEN_COUNT = 1000
LONG_PROMPT_IDS = range(256, 10_000)
# llama-server rejects `echo`.
PAUSE_CASES: dict[tuple[str, str], RequestBody] = {
    (GPT2_CLI, "gpt2 serve"): {},
    (GPT2_CLI, "gpt2 serve, with `echo` and `logprobs`"): {"echo": True, "logprobs": 1},
    (LLAMA, "llama-server"): {},
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_engine_options(parser)
    add_workspace_option(parser)
    add = parser.add_argument
    add("--only", type=make_list_parser(ENGINES), default=ENGINES, metavar="ENGINES", help=", ".join(ENGINES))
    add("--modes", type=make_list_parser(MODES), default=MODES, help=", ".join(MODES))
    add("--rounds", type=int, default=3, help="measurements per engine and case (%(default)s)")
    add("--tokens", type=int, default=NEW_TOKEN_COUNT, help="new tokens per request (%(default)s)")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.tokens) <= 0:
        parser.error("--threads, --rounds and --tokens must be positive")
    return args


def _list_candidates(engines: list[str], mode: str) -> list[Candidate]:
    llama_mode = BASELINES[LLAMA].modes[mode]
    llama_settings = (llama_mode.setting, llama_mode.batched_setting)
    return [
        Candidate(engine, mode, setting)
        for engine in engines
        for setting in (llama_settings if engine == LLAMA else ("",))
    ]


def _build_server_command(candidate: Candidate, workspace: Workspace, args: argparse.Namespace) -> Command:
    threads = ["--threads", str(args.threads)]
    if candidate.engine == GPT2_CLI:
        return [args.binary.resolve(), "serve", "--model", workspace.model, "--precision", candidate.mode, *threads]
    attention, cache_type = candidate.setting.split("-")
    slot_count = max(CLIENT_COUNTS)
    return [
        workspace.install_llama_server(),
        *("--model", str(workspace.convert_weights(LLAMA, candidate.mode) / "model.gguf")),
        *threads,
        *("--parallel", str(slot_count), "--ctx-size", str(slot_count * CONTEXT_LENGTH), "--cont-batching"),
        *("--flash-attn", "on" if attention == "flash" else "off"),
        *("--cache-type-k", cache_type, "--cache-type-v", cache_type),
        *("--cache-ram", "0", "--no-ui", "--offline"),  # No prompt recurs, so saving idle slots would only cost time.
    ]


def _build_bodies(candidate: Candidate, prompts: Sequence[object], token_count: int) -> list[RequestBody]:
    """llama.cpp decodes only consecutive slots in one pass, so each client is assigned its slot."""
    return [
        {"prompt": prompt, "max_tokens": token_count, **SAMPLING}
        | ({"id_slot": index} if candidate.engine == LLAMA else {})
        for index, prompt in enumerate(prompts)
    ]


class ServingRun:
    """The measurements of one precision."""

    def __init__(self, args: argparse.Namespace, workspace: Workspace, mode: str, stack: ExitStack) -> None:
        self.mode, self.token_count = mode, args.tokens
        self.candidates = _list_candidates(args.only, mode)
        self.servers: dict[Candidate, ServerProcess] = {
            candidate: stack.enter_context(start_server(_build_server_command(candidate, workspace, args)))
            for candidate in self.candidates
            if candidate.engine != GPT2_MODULE
        }
        self.model: Any = None
        if GPT2_MODULE in args.only:
            self.model = import_module("gpt2").load(workspace.model, precision=mode, threads=args.threads)
        self.prompt_numbers = count(1)
        self.throughputs: dict[tuple[int, Candidate], list[Throughput]] = defaultdict(list)
        self.pauses: dict[str, list[float]] = defaultdict(list)

    def create_prompts(self, prompt_count: int) -> list[str]:
        """Each prompt starts with a new number, so that no prefix cache holds it."""
        lines = PROMPTS_PATH.read_text().splitlines()
        numbers = [next(self.prompt_numbers) for _ in range(prompt_count)]
        return [f"{number}. {lines[number % len(lines)]}" for number in numbers]

    def generate(self, candidate: Candidate, prompts: list[str], token_count: int) -> Throughput:
        time.sleep(IDLE_SECONDS)
        if candidate.engine != GPT2_MODULE:
            return measure_throughput(self.servers[candidate], _build_bodies(candidate, prompts, token_count))
        seconds = measure_seconds(lambda: self.model.generate(prompts, max_tokens=token_count, **SAMPLING))
        return Throughput(len(prompts) * token_count / seconds)

    def warm_up(self) -> None:
        """gpt2 builds its draft model and packs its weights on demand."""
        single, batch = self.create_prompts(1), self.create_prompts(max(CLIENT_COUNTS))
        for candidate in self.candidates:
            self.generate(candidate, single, WARM_UP_TOKEN_COUNT if candidate.engine == LLAMA else self.token_count)
            self.generate(candidate, batch, WARM_UP_TOKEN_COUNT)

    def find_fastest(self, engine: str, client_count: int) -> Candidate | None:
        """Return the setting of `engine` that was fastest in the first round."""
        candidates = [candidate for candidate in self.candidates if candidate.engine == engine]
        return max(candidates, key=lambda c: self.throughputs[client_count, c][0].tokens_per_second, default=None)

    def measure_throughputs(self, round_index: int) -> None:
        """Odd rounds reverse the candidate order, to cancel ordering effects."""
        for client_count in CLIENT_COUNTS:
            prompts = self.create_prompts(client_count)
            for candidate in self.candidates[:: -1 if round_index % 2 else 1]:
                if round_index == 0 or candidate == self.find_fastest(candidate.engine, client_count):
                    result = self.generate(candidate, prompts, self.token_count)
                    self.throughputs[client_count, candidate].append(result)
                    label = f"{candidate.engine} {self.mode} {candidate.setting}"
                    log(f"{client_count} clients  {label:26}{result.tokens_per_second:.4g} tokens/s")

    def measure_pauses(self) -> None:
        for (engine, title), parameters in PAUSE_CASES.items():
            if candidate := self.find_fastest(engine, PAUSE_STREAM_COUNT):
                ids = random.Random(next(self.prompt_numbers)).choices(LONG_PROMPT_IDS, k=LONG_PROMPT_TOKEN_COUNT)
                prompts = [*self.create_prompts(PAUSE_STREAM_COUNT), ids]
                *streams, long_body = _build_bodies(candidate, prompts, PAUSE_STREAM_TOKEN_COUNT)
                time.sleep(IDLE_SECONDS)
                seconds = measure_pause(self.servers[candidate], streams, long_body | {"max_tokens": 1} | parameters)
                self.pauses[title].append(seconds)
                log(f"pause      {title}, {self.mode}: {seconds:.3f} s")

    def summarize(self, engine: str, client_count: int) -> tuple[float | None, float | None]:
        """Return the median tokens/s and the median milliseconds to the first token."""
        candidate = self.find_fastest(engine, client_count)
        results = self.throughputs[client_count, candidate] if candidate else []
        latencies = [1000 * result.first_token_seconds for result in results if result.first_token_seconds]
        return (
            median(result.tokens_per_second for result in results) if results else None,
            median(latencies) if latencies else None,
        )


def _format_cell(value: float | None) -> str:
    return format_number(value) if value else ""


def _format_throughput_table(runs: list[ServingRun]) -> str:
    header = ["Precision", "Clients", "gpt2 serve, tokens/s", "llama-server", "Speedup", "Library", "Share of library"]
    header += ["First token, ms", "llama-server, ms"]
    rows = []
    for run in runs:
        for client_count in CLIENT_COUNTS:
            rate, latency = run.summarize(GPT2_CLI, client_count)
            llama_rate, llama_latency = run.summarize(LLAMA, client_count)
            library_rate, _ = run.summarize(GPT2_MODULE, client_count)
            speedup = f"{rate / llama_rate:.1f}×" if rate and llama_rate else ""
            share = f"{rate / library_rate:.0%}" if rate and library_rate else ""
            rates = [_format_cell(rate), _format_cell(llama_rate), speedup, _format_cell(library_rate), share]
            rows.append([run.mode, str(client_count), *rates, _format_cell(latency), _format_cell(llama_latency)])
    return format_table(header, rows)


def _format_pause_table(runs: list[ServingRun]) -> str:
    header = [f"Longest pause of {PAUSE_STREAM_COUNT} streams during a {LONG_PROMPT_TOKEN_COUNT:,}-token prompt"]
    header += [f"{run.mode}, median (max)" for run in runs]
    rows = [
        [title, *(f"{median(run.pauses[title]):.2f} s ({max(run.pauses[title]):.2f})" for run in runs)]
        for title in runs[0].pauses
    ]
    return format_table(header, rows)


def main() -> None:
    args = _parse_arguments()
    workspace = Workspace(args.workspace, args.model, PROMPTS_PATH)
    runs = []
    for mode in args.modes:
        with ExitStack() as stack:
            run = ServingRun(args, workspace, mode, stack)
            run.warm_up()
            for round_index in range(args.rounds):
                run.measure_throughputs(round_index)
                run.measure_pauses()
            runs.append(run)
    print(_format_throughput_table(runs), _format_pause_table(runs), sep="\n", end="")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        raise SystemExit(f"error: {error}") from None
