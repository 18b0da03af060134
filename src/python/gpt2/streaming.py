"""Turns a call that reports its results through a callback into a generator."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any, TypeVar

from ._core import Error

T = TypeVar("T")


class _CancelledError(Exception):
    pass


class Channel:
    """The producer thread's link to the generator. Only one of them runs at a time."""

    def __init__(self) -> None:
        self.messages: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self.replies: SimpleQueue[Any] = SimpleQueue()
        self.is_cancelled = False

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise _CancelledError

    def emit(self, item: Any) -> None:
        """Yields `item`, and blocks until the next one is requested."""
        self._send("item", item)

    def call(self, function: Callable[[], T]) -> T:
        """Calls `function` on the consumer's thread. If it raises, so does the generator."""
        result: T = self._send("call", function)
        return result

    def _send(self, kind: str, content: Any) -> Any:
        self.raise_if_cancelled()
        self.messages.put((kind, content))
        reply = self.replies.get()
        self.raise_if_cancelled()
        return reply


def iterate_items(run: Callable[[Channel], T]) -> Generator[Any, None, T]:
    """Calls `run(channel)` on a daemon thread, yields each item that it emits, and returns its result.

    An abandoned generator does no work.
    """
    channel = Channel()

    def produce_items() -> None:
        try:
            channel.messages.put(("result", run(channel)))
        except BaseException as error:
            channel.messages.put(("error", error))

    process_id = os.getpid()
    producer = threading.Thread(target=produce_items, name="gpt2-stream", daemon=True)
    try:
        producer.start()
        while (message := channel.messages.get())[0] in ("item", "call"):
            if message[0] == "call":
                channel.replies.put(message[1]())
                continue
            yield message[1]
            if os.getpid() != process_id:
                raise Error("a stream that was started before a fork cannot be resumed in the child process")
            channel.replies.put(None)
    finally:
        channel.is_cancelled = True
        channel.replies.put(None)
        # Joining lets the next call reuse the engine. The timeout is for a hook that is blocked.
        if producer.is_alive() and producer is not threading.current_thread() and not sys.is_finalizing():
            producer.join(timeout=1)
    if message[0] == "error":
        raise message[1]
    result: T = message[1]
    return result
