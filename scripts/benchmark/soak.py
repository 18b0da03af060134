#!/usr/bin/env python3
"""Start `gpt2 serve` on loopback, and load it with valid and invalid requests, slow readers and disconnects.

Each reply must be a 429, or equal the idle server's reply to the same request. The exit status is 1 after a wrong
reply, a 5xx, a failed connection, growth in memory or descriptors, or a nonzero exit status of the server on SIGTERM.
It needs Linux.
"""

import argparse
import random
import re
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from options import add_engine_options
from process import BenchmarkError, log
from server_process import COMPLETIONS_PATH, ServerProcess, send_request, start_server
from soak_requests import Reply, Request, fetch_reply, list_invalid_requests, list_valid_requests
from summaries import format_table

SLOW_READER, DISCONNECT = "slow reader", "disconnect"
ACTION_WEIGHTS = {"valid": 70, "invalid": 12, SLOW_READER: 6, DISCONNECT: 12}
CORRECT, OVERLOADED, WRONG, FAILED = OUTCOMES = ("Correct", "429", "Wrong", "Failed")
MAX_REQUESTS_PER_CLIENT_SECOND = 10
RETRY_SECONDS = 0.5
SLOW_READER_DELAY_SECONDS = 0.3
SAMPLE_SECONDS, SETTLE_SECONDS = 1, 3
PERIOD_COUNT = 5
MAX_LOGGED_FAILURES = 20
# The last period's peak RSS may exceed that of the first half by this factor. Shorter runs end before the caches
# have filled, so their memory is only reported.
MAX_RSS_GROWTH, MIN_SECONDS_FOR_RSS_CHECK = 1.05, 300


@dataclass(frozen=True)
class ResourceSample:
    rss_mb: int
    thread_count: int
    descriptor_count: int


def _sample_resources(server: ServerProcess) -> ResourceSample:
    if server.process.poll() is not None:
        raise BenchmarkError(f"the server exited with status {server.process.returncode}")
    directory = Path("/proc") / str(server.process.pid)
    fields = dict(re.findall(r"(\w+):\s+(\d+)", (directory / "status").read_text()))
    descriptor_count = len(list((directory / "fd").iterdir()))
    return ResourceSample(int(fields["VmRSS"]) * 1024 // 10**6, int(fields["Threads"]), descriptor_count)


def _record_replies(server: ServerProcess, requests: list[Request]) -> list[tuple[Request, Reply]]:
    cases = [(request, fetch_reply(server, request)) for request in requests]
    for request, reply in cases:
        if reply.status // 100 != (2 if request.is_valid else 4) or ("error" in reply.content) == request.is_valid:
            raise BenchmarkError(f"the idle server replied {reply!s:.300} to {request!s:.300}")
    return cases


class Soak:
    def __init__(self, server: ServerProcess) -> None:
        self.server = server
        valid_cases = _record_replies(server, list_valid_requests())
        self.cases = {
            "valid": valid_cases,
            "invalid": _record_replies(server, list_invalid_requests()),
            SLOW_READER: [case for case in valid_cases if case[0].is_streaming],
        }
        self.stop_event, self.lock = threading.Event(), threading.Lock()
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self.statuses: Counter[int] = Counter()
        self.failure_count = self.disconnect_count = 0

    def record_outcome(self, kind: str, outcome: str, status: int | None, details: str = "") -> None:
        with self.lock:
            self.outcomes[kind][outcome] += 1
            self.statuses.update([status] if status else [])
            if outcome in (WRONG, FAILED):
                self.failure_count += 1
                if self.failure_count <= MAX_LOGGED_FAILURES:
                    log(f"{outcome}: {details}")

    def check_request(self, action: str, request: Request, expected: Reply) -> None:
        kind, delay_seconds = (action, SLOW_READER_DELAY_SECONDS) if action == SLOW_READER else (request.kind, 0)
        try:
            actual = fetch_reply(self.server, request, delay_seconds)
        except (BenchmarkError, HTTPException, OSError, ValueError, LookupError) as error:
            self.record_outcome(kind, FAILED, None, f"{request!s:.300}: {error!r:.300}")
            return
        if actual == expected:
            self.record_outcome(kind, CORRECT, actual.status)
        elif actual.status == HTTPStatus.TOO_MANY_REQUESTS:
            self.record_outcome(kind, OVERLOADED, actual.status)
            self.stop_event.wait(RETRY_SECONDS)
        else:
            details = f"{request!s:.300}: {actual!s:.600}, expected {expected!s:.600}"
            self.record_outcome(kind, WRONG, actual.status, details)

    def abandon_request(self, rng: random.Random) -> None:
        """Disconnect during the upload, soon after it, or during a stream. Random prompts churn the prefix cache."""
        phase = rng.choice(("upload", "queue", "stream"))
        prompt = rng.choices(range(256, 10_000), k=rng.randint(1, 100))
        body = {"prompt": prompt, "max_tokens": 900, "ignore_eos": True}
        with closing(self.server.connect()) as connection, suppress(HTTPException, OSError):
            if phase == "upload":
                connection.request("POST", COMPLETIONS_PATH, b'{"prompt": ', {"Content-Length": "100"})
            elif phase == "queue":
                send_request(connection, COMPLETIONS_PATH, body | {"stream": rng.choice((False, True))})
                time.sleep(rng.random())
            else:
                send_request(connection, COMPLETIONS_PATH, body | {"stream": True})
                with connection.getresponse() as response:
                    response.readline()
        with self.lock:
            self.disconnect_count += 1

    def run_client(self, seed: int) -> None:
        rng = random.Random(seed)
        while not self.stop_event.wait(1 / MAX_REQUESTS_PER_CLIENT_SECOND):
            (action,) = rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
            if action == DISCONNECT:
                self.abandon_request(rng)
            else:
                self.check_request(action, *rng.choice(self.cases[action]))

    def run_clients(self, client_count: int, seconds: float) -> list[ResourceSample]:
        """Return the peak resource usage in each of PERIOD_COUNT equal periods."""
        peaks, start = [], time.monotonic()
        with ThreadPoolExecutor(client_count) as pool:
            clients = [pool.submit(self.run_client, seed) for seed in range(client_count)]
            try:
                for period in range(1, PERIOD_COUNT + 1):
                    peaks.append(self.sample_peak_until(start + seconds * period / PERIOD_COUNT))
                    log(f"{time.monotonic() - start:.0f} s: {self.statuses.total()} replies, {peaks[-1]}")
            finally:
                self.stop_event.set()
        for client in clients:
            client.result()
        return peaks

    def sample_peak_until(self, deadline: float) -> ResourceSample:
        samples = [_sample_resources(self.server)]
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            time.sleep(min(SAMPLE_SECONDS, remaining_seconds))
            samples.append(_sample_resources(self.server))
        return ResourceSample(*map(max, zip(*(vars(sample).values() for sample in samples), strict=True)))


def _print_report(soak: Soak, samples: dict[str, ResourceSample], exit_status: int) -> None:
    outcomes = {**dict(sorted(soak.outcomes.items())), "Total": sum(soak.outcomes.values(), Counter[str]())}
    rows = [[kind, *(str(counts[outcome]) for outcome in OUTCOMES)] for kind, counts in outcomes.items()]
    print(format_table(["Request", *OUTCOMES], rows))
    rows = [[title, *map(str, vars(sample).values())] for title, sample in samples.items()]
    print(format_table(["Time", "RSS, MB", "Threads", "Descriptors"], rows))
    print("Replies by status:", ", ".join(f"{status}: {count}" for status, count in sorted(soak.statuses.items())))
    print("5xx replies:", sum(count for status, count in soak.statuses.items() if status // 100 == 5))
    print("Disconnects:", soak.disconnect_count)
    print("Exit status after SIGTERM:", exit_status)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_engine_options(parser)
    parser.add_argument("--seconds", type=float, default=600, help="duration of the load (%(default)s)")
    parser.add_argument("--clients", type=int, default=64, help="concurrent clients (%(default)s)")
    args = parser.parse_args()
    if min(args.threads, args.seconds, args.clients) <= 0:
        parser.error("--threads, --seconds and --clients must be positive")
    return args


def main() -> None:
    args = _parse_arguments()
    with start_server(
        [args.binary.resolve(), "serve", "--model", args.model, "--threads", str(args.threads)]
    ) as server:
        soak = Soak(server)
        time.sleep(SETTLE_SECONDS)
        before = _sample_resources(server)
        peaks = soak.run_clients(args.clients, args.seconds)
        time.sleep(SETTLE_SECONDS)
        after = _sample_resources(server)
        exit_status = server.terminate()
    periods = {f"Peak until {args.seconds * n / PERIOD_COUNT:.0f} s": peak for n, peak in enumerate(peaks, 1)}
    _print_report(soak, {"Idle, before": before, **periods, "Idle, after": after}, exit_status)
    rss_growth = peaks[-1].rss_mb / max(peak.rss_mb for peak in peaks[: PERIOD_COUNT // 2])
    checks = {
        f"{soak.failure_count} requests failed or got a wrong reply": soak.failure_count > 0,
        "no request succeeded": not soak.statuses[HTTPStatus.OK],
        f"peak RSS grew {rss_growth:.2f}×": args.seconds >= MIN_SECONDS_FOR_RSS_CHECK and rss_growth > MAX_RSS_GROWTH,
        "descriptors leaked": after.descriptor_count > before.descriptor_count,
        f"the server's exit status is {exit_status}": exit_status != 0,
    }
    if failures := [message for message, has_failed in checks.items() if has_failed]:
        raise BenchmarkError("; ".join(failures))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        raise SystemExit(f"error: {error}") from None
