"""These tests need the installed module, the gpt2 executable on PATH, and GPT-2 small."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import gpt2
import pytest
from selenium import webdriver
from tiny_model import write_tiny_model

MARKUP = "</script><img src=x onerror=alert(1)> \x1b{{js}} <!-- & the"
TEXTS = [
    "The river bank was muddy after the rain.",
    "She paid the money into the bank on Monday.",
    "Paris is the capital of France, and Rome is that of Italy.",
    "The dog slept by the door.",
]
PAIRS = [
    {
        "clean": f"When {a} and {b} went to the store, {b} gave a drink to",
        "corrupt": f"When {a} and {b} went to the store, {a} gave a drink to",
        "target": f" {a}",
        "versus": f" {b}",
    }
    for a, b in [("Mary", "John"), ("Tom", "Kate"), ("Anna", "Paul")]
]


def try_cli(*arguments):
    """Returns the CompletedProcess, whatever its exit status."""
    return subprocess.run(["gpt2", *map(str, arguments)], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def run_cli(*arguments):
    process = try_cli(*arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


@contextmanager
def start_server(*arguments):
    """Runs `gpt2 serve` on a free loopback port, and yields its `url` and `process`."""
    command = ["gpt2", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield SimpleNamespace(url=url, process=process)
        finally:
            process.kill()


@pytest.fixture(scope="session")
def model():
    return gpt2.load("openai-community/gpt2")


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_path):
    return gpt2.load(tiny_path, threads=2)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "texts.txt").write_text("\n".join(TEXTS) + "\n")
    (directory / "others.txt").write_text("Le chien dort.\nIl pleut ce soir.\nLa rive est boueuse.\n")
    (directory / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in PAIRS))
    (directory / "words.csv").write_text("story,word,rt\n1,The,300\n1,dog,NA\n1,slept,007\n2,Hello,250\n")
    run_cli("scan", "-f", directory / "texts.txt", "--lines", "-o", directory / "atlas.jsonl")
    return directory


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1280,1000"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def select_all(page, css):
    return page.find_elements("css selector", css)


def get_readout(page):
    return select_all(page, "#readout")[0].text


def parse_last_number(text):
    return float(re.findall(r"-?\d+\.\d+(?:e-\d+)?", text)[-1])
