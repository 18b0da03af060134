"""The loads of the serving benchmark. Clients only timestamp events, since they share the CPU with the server."""

import json
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPResponse
from itertools import pairwise
from statistics import median

from process import BenchmarkError
from server_process import COMPLETIONS_PATH, TIMEOUT_SECONDS, ServerProcess, read_events

RequestBody = dict[str, object]

EVENTS_BEFORE_LONG_PROMPT = 4


@dataclass(frozen=True)
class Throughput:
    tokens_per_second: float
    first_token_seconds: float | None = None  # The median over the clients.


def _check_status(response: HTTPResponse) -> None:
    if response.status != HTTPStatus.OK:
        raise BenchmarkError(f"status {response.status}: {response.read().decode(errors='replace')}")


def _time_first_event(server: ServerProcess, body: RequestBody) -> tuple[float, int]:
    """Stream a completion to its end. Return the seconds to its first event, and its token count."""
    start = time.perf_counter()
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    with server.open_request(COMPLETIONS_PATH, body | streaming) as response:
        _check_status(response)
        events = [(time.perf_counter(), data) for data in read_events(response)]
    token_count = json.loads(events[-1][1])["usage"]["completion_tokens"]
    if token_count != body["max_tokens"]:
        raise BenchmarkError(f"completion_tokens is {token_count}, expected {body['max_tokens']}")
    return events[0][0] - start, token_count


def measure_throughput(server: ServerProcess, bodies: Sequence[RequestBody]) -> Throughput:
    """Stream all `bodies` concurrently. The rate includes connecting and prefill."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        start = time.perf_counter()
        latencies, token_counts = zip(*pool.map(lambda body: _time_first_event(server, body), bodies), strict=True)
        return Throughput(sum(token_counts) / (time.perf_counter() - start), median(latencies))


def measure_pause(server: ServerProcess, stream_bodies: Sequence[RequestBody], long_body: RequestBody) -> float:
    """Return the longest interval between two events of a stream while the server handles `long_body`."""
    all_streaming = threading.Barrier(len(stream_bodies) + 1, timeout=TIMEOUT_SECONDS)
    long_request_done = threading.Event()

    def record_event_times(body: RequestBody) -> list[float]:
        times: list[float] = []
        with server.open_request(COMPLETIONS_PATH, body | {"stream": True}) as response:
            _check_status(response)
            for _ in read_events(response):
                times.append(time.perf_counter())
                if len(times) == EVENTS_BEFORE_LONG_PROMPT:
                    all_streaming.wait()
                if long_request_done.is_set():
                    return times
        raise BenchmarkError("a stream ended before the long request did")

    with ThreadPoolExecutor(len(stream_bodies)) as pool:
        streams = [pool.submit(record_event_times, body) for body in stream_bodies]
        try:
            all_streaming.wait()
            start = time.perf_counter()
            with server.open_request(COMPLETIONS_PATH, long_body) as response:
                _check_status(response)
                response.read()
        finally:
            long_request_done.set()
        return max(
            later - max(earlier, start)
            for stream in streams
            for earlier, later in pairwise(stream.result())
            if later > start
        )
