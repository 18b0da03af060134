"""The openai SDK and lm-eval against `gpt2 serve` with GPT-2 small. tests/server has the protocol's details."""

import signal

import openai
import pytest
from conftest import start_server, try_cli
from lm_eval.api.instance import Instance
from lm_eval.models.openai_completions import LocalCompletionsAPI

PROMPT = "The Eiffel Tower is"


@pytest.fixture(scope="module")
def server():
    with start_server() as started:
        yield started


def create_client(server, api_key="unused"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=api_key, max_retries=0)


@pytest.fixture(scope="module")
def client(server):
    return create_client(server)


def test_seeded_completions_equal_the_librarys(client, model):
    prompts = [PROMPT, "日本の首都は"]
    options = {"max_tokens": 12, "seed": 5, "presence_penalty": 0.5, "stop": ["\n"]}
    expected = [result.text for result in model.generate(prompts, samples=2, temperature=1, top_k=0, **options)]
    reply = client.completions.create(model="gpt2", prompt=prompts, n=2, **options)
    assert [choice.text for choice in reply.choices] == expected
    streamed = [""] * len(expected)
    for chunk in client.completions.create(model="gpt2", prompt=prompts, n=2, stream=True, **options):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == expected


def test_models_and_errors(client):
    (listed,) = client.models.list()
    assert client.models.retrieve(listed.id).id == "openai-community/gpt2"
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        client.chat.completions.create(model="gpt2", messages=[{"role": "user", "content": "Hi"}])
    with pytest.raises(openai.BadRequestError) as error:
        client.completions.create(model="gpt2", prompt=PROMPT, max_tokens=1024)
    assert error.value.param == "max_tokens"


def test_lm_eval_scores_equal_the_scorers(server, model):
    harness = LocalCompletionsAPI(base_url=server.url + "/v1/completions", tokenizer_backend="remote", batch_size=2)
    pairs = [("The dog was", " found dead"), ("The dog was", " purple"), ("Hello", " wörld")]
    actual = harness.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in pairs], disable_tqdm=True)
    for (context, continuation), (logprob, is_greedy) in zip(pairs, actual, strict=True):
        expected = model.score(continuation, prefix=context)
        assert logprob == pytest.approx(expected.logprob, abs=1e-4)
        assert is_greedy == all(expected.ranks[expected.context_tokens :] == 1)


def test_key_busy_port_drain_and_log(tiny_path, monkeypatch):
    monkeypatch.setenv("GPT2_API_KEY", "secret")
    with start_server("--model", tiny_path, "--verbose") as server:
        with pytest.raises(openai.AuthenticationError):
            create_client(server).models.list()
        second = try_cli("serve", "--model", tiny_path, "--port", server.url.rpartition(":")[2])
        assert second.returncode == 1 and "already in use" in second.stderr
        stream = create_client(server, "secret").completions.create(
            model="tiny", prompt="private words", n=200, max_tokens=40, stream=True
        )
        server.process.send_signal(signal.SIGTERM)
        assert sum(chunk.choices[0].finish_reason is not None for chunk in stream) == 200
        log = server.process.communicate(timeout=60)[1]
        assert server.process.returncode == 0
        assert "/v1/completions" in log and "private" not in log and "secret" not in log
