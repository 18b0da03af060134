"""Start an HTTP server on a free loopback port, send it requests, and stop it."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from process import BenchmarkError, Command, build_environment

HOST = "127.0.0.1"
COMPLETIONS_PATH = "/v1/completions"
TIMEOUT_SECONDS = 120
POLL_SECONDS = 0.1
EVENT_PREFIX = b"data: "
LAST_EVENT = b"[DONE]"


@dataclass(frozen=True)
class ServerProcess:
    process: "subprocess.Popen[bytes]"
    port: int

    def connect(self) -> HTTPConnection:
        return HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)

    @contextmanager
    def open_request(self, path: str, body: object = None) -> Iterator[HTTPResponse]:
        """Yield the response, with its body unread, and then disconnect."""
        with closing(self.connect()) as connection:
            send_request(connection, path, body)
            with connection.getresponse() as response:
                yield response

    def terminate(self) -> int:
        """Send SIGTERM and return the exit status. After TIMEOUT_SECONDS, send SIGKILL."""
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


def send_request(connection: HTTPConnection, path: str, body: object) -> None:
    """Send a GET if `body` is None, and otherwise a POST of `body`: bytes verbatim, and other values as JSON."""
    if body is None:
        connection.request("GET", path)
    else:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("POST", path, content, {"Content-Type": "application/json"})


def read_events(response: HTTPResponse) -> Iterator[bytes]:
    """Yield the data of each server-sent event before LAST_EVENT."""
    for line in response:
        if line.startswith(EVENT_PREFIX):
            data = line.removeprefix(EVENT_PREFIX).strip()
            if data == LAST_EVENT:
                return
            yield data
    raise BenchmarkError(f"the stream ended without {LAST_EVENT.decode()}")


def _wait_until_ready(process: "subprocess.Popen[bytes]", log_path: Path) -> ServerProcess:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if match := re.search(rf"http://{re.escape(HOST)}:([1-9]\d*)\D", log_path.read_text(errors="replace")):
            server = ServerProcess(process, int(match[1]))
            with server.open_request("/health") as response:
                if response.status == HTTPStatus.OK:
                    return server
        time.sleep(POLL_SECONDS)
    raise BenchmarkError(f"the server did not start: {log_path.read_text(errors='replace')[-400:]}")


@contextmanager
def start_server(command: Command) -> Iterator[ServerProcess]:
    """Run a server that takes --host and --port, prints its URL, and has GET /health."""
    with tempfile.NamedTemporaryFile() as output:
        arguments = [*command, "--host", HOST, "--port", "0"]
        try:
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=build_environment()
            )
        except OSError as error:
            raise BenchmarkError(f"cannot start {command[0]}: {error.strerror}") from None
        try:
            yield _wait_until_ready(process, Path(output.name))
        finally:
            process.kill()
            process.wait()
