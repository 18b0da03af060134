"""Signals, threads, fork, interpreter exit and pickling."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gpt2
import pytest
from conftest import TEXTS
from tiny_model import write_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

HANG_TIMEOUT_SECONDS = 60
FORK_COUNT = int(os.environ.get("GPT2_TEST_FORK_COUNT", "150"))


def score_text(model, text):
    return model.score(text)


def get_logprobs(results):
    return [result.logprob for result in results]


def interrupt_soon():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with SIGINT ignored.
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()


def run_in_child(function):
    """Returns the exit code of a forked child: 0 if `function` returns True, or -SIGALRM if it hangs."""
    if (process_id := os.fork()) == 0:
        try:
            signal.alarm(HANG_TIMEOUT_SECONDS)
            os._exit(0 if function() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])


def test_sigint_interrupts_a_call(tiny):
    expected = tiny.score(TEXTS[0]).logprob
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        tiny.generate("The dog", max_tokens=100_000_000, ignore_eos=True)
    assert tiny.score(TEXTS[0]).logprob == expected


def test_sigint_interrupts_the_wait_for_another_threads_call(tiny):
    has_started, may_finish = threading.Event(), threading.Event()

    def block(values, positions):
        has_started.set()
        may_finish.wait(HANG_TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(tiny.score, "a b", hooks={("mlp_out", 0): block})
        has_started.wait(HANG_TIMEOUT_SECONDS)
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            tiny.score("c d")
        assert not future.done()
        may_finish.set()


def test_load_announces_a_retry_delay_and_obeys_sigint(tmp_path):
    class RateLimitedHub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(429)
            self.send_header("Retry-After", "200")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), RateLimitedHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "no_proxy": "*",
        }
        script = (
            "import gpt2, signal; signal.signal(signal.SIGINT, signal.default_int_handler); gpt2.load('owner/name')"
        )
        with subprocess.Popen(
            [sys.executable, "-c", script], env=environment, stderr=subprocess.PIPE, text=True
        ) as child:
            try:
                assert "429" in child.stderr.readline()
                child.send_signal(signal.SIGINT)
                assert "KeyboardInterrupt" in child.communicate(timeout=HANG_TIMEOUT_SECONDS)[1]
            finally:
                child.kill()
                server.shutdown()


def test_threads_share_a_model(tiny):
    with ThreadPoolExecutor(3) as pool:
        assert get_logprobs(pool.map(tiny.score, TEXTS)) == get_logprobs(tiny.score(TEXTS))


@pytest.mark.parametrize(
    "statement",
    [
        "model.generate('a', max_tokens=100_000_000, ignore_eos=True)",
        "model.generate('a', max_tokens=100_000_000, ignore_eos=True, on_text=lambda piece: sum(range(9999)))",
        "model.score(['a b c'] * 99, progress=lambda done, total: time.sleep(0.001))",
        "model.logits('a b', hooks={'mlp_out': lambda values, positions: time.sleep(0.001)})",
        "model.tokenize('a b c ' * 999).to_dict()",
        "list(model.stream('a', max_tokens=100_000_000, ignore_eos=True))",
        "gpt2.load(sys.argv[1])",
    ],
)
def test_interpreter_exits_cleanly_with_a_daemon_thread_in_a_call(tiny_path, statement):
    script = f"""
import gpt2, numpy, sys, threading, time
class SlowFinalizer:  # Keeps the interpreter finalizing while the thread requests the GIL.
    def __del__(self, sleep=time.sleep):
        sleep(0.25)
sys.modules["slow_finalizer"] = SlowFinalizer()
model = gpt2.load(sys.argv[1])
def call_forever():
    while True:
        {statement}
threading.Thread(target=call_forever, daemon=True).start()
time.sleep(0.2)
"""
    command = [sys.executable, "-W", "ignore", "-c", script, tiny_path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=HANG_TIMEOUT_SECONDS)
    assert (process.returncode, process.stderr) == (0, "")


def test_abandoned_stream_does_not_block_exit(tiny_path):
    script = "import gpt2, sys; s = gpt2.load(sys.argv[1]).stream('a', max_tokens=10**8, ignore_eos=True); next(s)"
    process = subprocess.run(
        [sys.executable, "-c", script, tiny_path], capture_output=True, timeout=HANG_TIMEOUT_SECONDS
    )
    assert (process.returncode, process.stderr) == (0, b"")


def test_fork_while_other_threads_are_in_calls(tiny, tiny_path):
    def compute_results(model):
        return model.score(TEXTS[0]).logprob, model.generate(TEXTS[3], max_tokens=3, seed=1).text

    expected = compute_results(tiny)
    is_finished = threading.Event()
    newest_model = tiny

    def reload_model():  # A new model packs its weights and fills the tokenizer's cache again.
        nonlocal newest_model
        newest_model = gpt2.load(tiny_path, threads=2)
        compute_results(newest_model)

    def repeat(function):
        while not is_finished.is_set():
            function()

    workloads = [reload_model, lambda: compute_results(tiny), lambda: tiny.tokenize(os.urandom(99).hex(" "))]
    with ThreadPoolExecutor(len(workloads)) as pool:
        futures = [pool.submit(repeat, workload) for workload in workloads]
        try:
            for _ in range(FORK_COUNT):
                assert run_in_child(lambda: compute_results(tiny) == compute_results(newest_model) == expected) == 0
        finally:
            is_finished.set()
    for future in futures:
        future.result()


def test_fork_with_a_suspended_stream(tiny):
    expected = tiny.score(TEXTS[0]).logprob
    stream = tiny.stream("The dog", max_tokens=1_000_000, ignore_eos=True)
    next(stream)

    def check_child():
        with pytest.raises(gpt2.Error, match="before a fork"):
            next(stream)
        return tiny.score(TEXTS[0]).logprob == expected

    assert run_in_child(check_child) == 0
    assert next(stream)


def test_model_pickles_by_reference(tiny):
    assert len(pickle.dumps(tiny)) < 400
    assert pickle.loads(pickle.dumps(tiny)).score(TEXTS[0]).logprob == tiny.score(TEXTS[0]).logprob


def test_worker_uses_the_parents_weights_or_raises(tmp_path):
    with multiprocessing.get_context("fork").Pool(1) as pool:

        def score_in_worker(model):
            return pool.apply_async(score_text, (model, TEXTS[0])).get(HANG_TIMEOUT_SECONDS).logprob

        old_model = gpt2.load(write_tiny_model(tmp_path, seed=1))
        unsent_old_model = gpt2.load(tmp_path)
        old_logprob = old_model.score(TEXTS[0]).logprob
        assert score_in_worker(old_model) == old_logprob
        new_model = gpt2.load(write_tiny_model(tmp_path, seed=2))
        assert score_in_worker(new_model) == new_model.score(TEXTS[0]).logprob != old_logprob
        assert score_in_worker(old_model) == old_logprob
        with pytest.raises(gpt2.Error, match="has changed since the pickled model was loaded"):
            score_in_worker(unsent_old_model)


def test_truncated_weights_raise_an_error(tmp_path):
    model = gpt2.load(write_tiny_model(tmp_path))
    os.truncate(tmp_path / "model.safetensors", 0)
    with pytest.raises(gpt2.Error, match="modified or truncated"):
        model.score(TEXTS[0])


def test_dask_workers_use_a_model(tiny):
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        results = client.gather([client.submit(score_text, tiny, text) for text in TEXTS])
    assert get_logprobs(results) == get_logprobs(tiny.score(TEXTS))
    assert len(gpt2.Results(results).to_pandas()) == len(TEXTS)
