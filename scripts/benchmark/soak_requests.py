"""The requests of the soak test, and the part of a reply that must not depend on the load."""

import json
import time
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from catalog import PROMPTS_PATH
from server_process import COMPLETIONS_PATH, ServerProcess, read_events

NON_ASCII_PROMPTS = ("東京は日本の首都です。大阪は", "Good morning 😀🌞 😀🌞 😀")
OVERSIZED_BODY_BYTES = 20 << 20
UNIQUE_KEYS = ("id", "created")


@dataclass(frozen=True)
class Request:
    kind: str
    path: str
    body: Any = None
    is_valid: bool = True

    @property
    def is_streaming(self) -> bool:
        return isinstance(self.body, dict) and bool(self.body.get("stream"))


@dataclass(frozen=True)
class Reply:
    status: int
    content: Any


def list_valid_requests() -> list[Request]:
    lines = PROMPTS_PATH.read_text().splitlines()
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    variants: dict[str, dict[str, object]] = {
        "plain": {},
        "greedy": {"temperature": 0},
        "penalties": {"top_p": 0.9, "presence_penalty": 0.5, "frequency_penalty": 0.5, "logit_bias": {"262": -5}},
        "n": {"n": 3, "top_k": 40, "max_tokens": 8},
        "echo": {"echo": True, "logprobs": 2, "max_tokens": 1},
        "stop": {"stop": [".", " the"]},
        "stream": {**streaming, "temperature": 0.7, "top_k": 50},
        "stream with n, stop and logprobs": {**streaming, "n": 2, "stop": "e t", "logprobs": 1, "max_tokens": 12},
    }
    requests = [Request("params", "/params"), Request("models", "/v1/models")]
    for seed, prompt in enumerate([*lines[:6], *NON_ASCII_PROMPTS]):
        body = {"prompt": prompt, "seed": seed, "max_tokens": 24}
        requests += [Request(kind, COMPLETIONS_PATH, body | variant) for kind, variant in variants.items()]
        requests += [
            Request("tokenize", "/tokenize", {"prompt": prompt}),
            Request("predict", "/predict", {"text": prompt, "top": 5}),
            Request("activations", "/activations", {"text": prompt, "top": 3}),
        ]
    long_body = {"prompt": " ".join(lines), "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    return [
        *requests,
        Request("echo", COMPLETIONS_PATH, long_body),
        Request("prompt list", COMPLETIONS_PATH, {"prompt": [[464, 3290], [40, 716, 257]], "seed": 1}),
    ]


def list_invalid_requests() -> list[Request]:
    completion_bodies = [
        b'{"prompt": "truncated',
        b'{"prompt": "\xff\xfe"}',
        b" " * OVERSIZED_BODY_BYTES,
        [],
        {"prompt": 1.5},
        {"prompt": [10**9]},
        {"prompt": "word " * 3000},
        {"prompt": "The", "max_tokens": -1},
        {"prompt": "The", "max_tokens": 10**6},
        {"prompt": "The", "n": 10**6},
        {"prompt": "The", "temperature": -1, "stream": True},
    ]
    targets: list[tuple[str, object]] = [
        *((COMPLETIONS_PATH, body) for body in completion_bodies),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
        ("/activations", {"text": "The", "layers": 999}),
        ("/predict", {"text": "The", "unknown_option": 1}),
        ("/detokenize", {"tokens": [-1]}),
        ("/unknown", None),
    ]
    return [Request("invalid", path, body, is_valid=False) for path, body in targets]


def _merge_events(events: list[Any]) -> dict[str, Any]:
    """Concatenate each choice's chunks, whose boundaries depend on scheduling."""
    merged: dict[str, Any] = {}
    for event in events:
        merged |= {key: event[key] for key in ("usage", "error") if event.get(key)}
        for chunk in event.get("choices", []):
            choice = merged.setdefault(f"choice {chunk['index']}", {"text": "", "finish_reasons": []})
            choice["text"] += chunk["text"]
            choice["finish_reasons"] += filter(None, [chunk["finish_reason"]])
            for key, values in (chunk.get("logprobs") or {}).items():
                choice.setdefault(key, []).extend(values)
    return merged


def fetch_reply(server: ServerProcess, request: Request, event_delay_seconds: float = 0) -> Reply:
    """Send `request`, and wait `event_delay_seconds` after each event of a stream."""
    with server.open_request(request.path, request.body) as response:
        if response.status != HTTPStatus.OK or not request.is_streaming:
            content = json.loads(response.read())
            return Reply(response.status, {key: value for key, value in content.items() if key not in UNIQUE_KEYS})
        events = []
        for data in read_events(response):
            events.append(json.loads(data))
            time.sleep(event_delay_seconds)
        return Reply(response.status, _merge_events(events))
