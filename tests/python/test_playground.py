"""The server's playground, in headless Chromium."""

import math

import pytest
from conftest import MARKUP, get_readout, parse_last_number, select_all, start_server
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

PROMPT = "The river bank was"
# Buffers the responses to the next arguments[0] requests, ignoring their abort signals, until releaseResponses().
DEFER_RESPONSES = """
const originalFetch = window.fetch;
const released = new Promise((resolve) => { window.releaseResponses = resolve; });
let remainingCount = arguments[0];
window.deferredSignals = [];
window.fetch = async (path, options) => {
  if (remainingCount-- <= 0) return originalFetch(path, options);
  const body = await (await originalFetch(path, { ...options, signal: null })).text();
  deferredSignals.push(options.signal);
  await released;
  return new Response(body);
};
"""


@pytest.fixture(scope="module")
def server():
    with start_server("-m", "openai-community/gpt2") as process:
        yield process


@pytest.fixture
def page(browser, server):
    browser.get_log("browser")
    browser.get(server.url)
    wait_for_element(browser, "#parameters table")
    yield browser
    # Chromium logs each error status as a network entry. Exceptions and CSP violations have other sources.
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def wait_until(page, predicate):
    return WebDriverWait(page, 120, poll_frequency=0.05).until(lambda _: predicate())


def wait_for_element(page, css):
    return wait_until(page, lambda: select_all(page, css))[0]


def get_texts(page, css):
    return page.execute_script("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", css)


def submit_prompt(page, prompt, **fields):
    for name, value in ({"prompt": prompt, "max_tokens": 6, "temperature": 0} | fields).items():
        page.execute_script("document.getElementById(arguments[0]).value = arguments[1]", name, value)
    select_all(page, "#prompt")[0].send_keys(Keys.CONTROL, Keys.ENTER)


def generate_tokens(page, prompt, **fields):
    """Returns the displayed text of each token, including the prompt's."""
    submit_prompt(page, prompt, **fields)
    wait_until(page, lambda: get_texts(page, "#status") != ["Generating…"])
    return get_texts(page, "#output span")


def select_token(page, index):
    select_all(page, "#output span")[index].click()
    wait_for_element(page, "#token figure")


def release_responses(page, count):
    wait_until(page, lambda: page.execute_script("return deferredSignals.length") == count)
    assert page.execute_script("return deferredSignals.every((signal) => signal.aborted)")
    # The round trip completes after the page has read the buffered responses.
    page.execute_async_script("releaseResponses(); fetch('health').then(() => arguments[0]())")


def test_a_seeded_completion_matches_the_library(page, model, server):
    sampling = {"temperature": 1.3, "top_k": 20, "top_p": 0.9, "seed": 7}
    expected = model.generate(PROMPT, max_tokens=12, **sampling)
    assert "".join(generate_tokens(page, PROMPT, max_tokens=12, **sampling)).replace("↵", "") == PROMPT + expected.text
    assert "".join(get_texts(page, ".prompt")) == PROMPT
    assert get_texts(page, "#status") == ["Finished at max tokens, after 12 tokens."]
    urls = page.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert {url.removeprefix(server.url) for url in urls} <= {"/params", "/v1/completions"}


def test_the_keyboard_selects_a_token_and_shows_alternatives_and_neurons(page, model):
    generate_tokens(page, PROMPT)
    # Tab passes five inputs and the Generate button.
    ActionChains(page).send_keys(Keys.TAB * 7, Keys.RIGHT * 2, Keys.ENTER).perform()
    wait_for_element(page, "#token figure")
    assert get_texts(page, "#token h2") == ["Token 2 “ bank”"]
    assert get_texts(page, ".marked") == [" bank"]
    alternatives, top_neurons, layer_neurons = select_all(page, "#token svg")

    prediction = model.predict("The river", top=1)
    alternatives.send_keys(Keys.HOME)
    assert f"“{prediction.tokens[0][0]}”: {math.exp(prediction.logprobs[0][0]):.1%}" in get_readout(page)
    assert "▸ “ bank”" in get_texts(page, "#token text")

    values = model.activations(PROMPT).values[2]
    layer, neuron = divmod(values.argmax(), values.shape[1])
    top_neurons.send_keys(Keys.HOME)
    assert get_readout(page).startswith(f"neuron {layer}.{neuron}:")
    assert parse_last_number(get_readout(page)) == pytest.approx(values.max(), abs=1e-3)
    layer_neurons.send_keys(Keys.DOWN, Keys.RIGHT * 3)
    assert get_readout(page).startswith(f"neuron 3.{values[3].argsort()[-2]}:")


def test_markup_multibyte_characters_and_newlines_stay_text(page):
    suffix = " it\u2019s 😀 日本語\n\n\nend"
    generate_tokens(page, MARKUP + suffix)
    assert "".join(get_texts(page, ".prompt")) == (MARKUP + suffix).replace("\x1b", "\\u{1b}").replace("\n", "↵\n")
    select_token(page, 0)
    assert get_texts(page, "#token h2") == ["Token 0 “</”"]
    assert "no alternatives" in get_texts(page, "#token")[0]
    assert not select_all(page, "img")
    # The leading bytes of U+2019 display no character, but their token can be clicked.
    select_all(page, "#output span:empty")[0].click()
    assert get_texts(page, "#token h2")[0].endswith("“\\xe2\\x80”")


def test_an_empty_prompt_starts_from_bos(page):
    assert generate_tokens(page, "", max_tokens=1) == ["<|endoftext|>", "↵\n"]


def test_an_error_shows_the_server_message_until_the_next_request(page):
    assert generate_tokens(page, PROMPT, max_tokens=1024) == []
    assert "1024" in get_texts(page, "[role=alert]")[0]
    assert len(generate_tokens(page, PROMPT)) == 10
    assert not select_all(page, "[role=alert]")


@pytest.mark.parametrize(
    "action",
    [
        "document.getElementById('stop').click()",
        "document.dispatchEvent(new KeyboardEvent('keydown', {key: 'Escape'}))",
    ],
)
def test_stopping_keeps_the_streamed_tokens(page, action):
    page.execute_script(
        "new MutationObserver(() => { if (document.querySelectorAll('#output span').length > 4) " + action + "; })"
        ".observe(document.getElementById('output'), {childList: true, subtree: true})"
    )
    assert 4 < len(generate_tokens(page, PROMPT, max_tokens=1000)) < 1000
    assert get_texts(page, "#status") == ["Stopped."]
    assert not select_all(page, "[role=alert], #stop:enabled")


def test_a_stale_completion_is_discarded(page):
    page.execute_script(DEFER_RESPONSES, 1)
    submit_prompt(page, "An earlier prompt", max_tokens=2)
    generate_tokens(page, PROMPT)
    expected = get_texts(page, "main")
    release_responses(page, 1)
    assert get_texts(page, "main") == expected


def test_stale_token_details_are_discarded(page):
    generate_tokens(page, PROMPT)
    page.execute_script(DEFER_RESPONSES, 2)
    select_all(page, "#output span")[1].click()
    select_token(page, 2)
    expected = get_texts(page, "#token")
    release_responses(page, 2)
    assert get_texts(page, "#token") == expected


def test_the_parameter_table_has_the_counts_of_gpt2_small(page):
    assert get_texts(page, "#parameters tr:last-child td")[:3] == ["total", "124,439,808", "100.0%"]
    assert get_texts(page, "#parameters td").count(f"{2 * 768 * 3072 + 3072 + 768:,}") == 12


def test_dark_mode_on_a_360px_viewport(page):
    metrics = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    dark_mode = {"name": "prefers-color-scheme", "value": "dark"}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [dark_mode]})
    try:
        generate_tokens(page, "=" * 200)
        select_token(page, 1)
        assert page.execute_script("return document.documentElement.scrollWidth") <= 360
        assert select_all(page, "#prompt")[0].value_of_css_property("color") == "rgba(236, 236, 236, 1)"
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def test_requests_carry_the_api_key(browser, tiny_path):
    with start_server("-m", tiny_path, "--api-key", "secret") as process:
        browser.get(process.url)
        assert generate_tokens(browser, "ab", key="wrong") == []
        assert "key" in get_texts(browser, "#output [role=alert]")[0]
        assert generate_tokens(browser, "ab", key="secret")[:2] == ["a", "b"]
        select_token(browser, 1)
        wait_for_element(browser, "#parameters table")
        assert not select_all(browser, "[role=alert]")


def test_only_the_playground_may_send_requests(page, model):
    assert "default-src 'none'; connect-src 'self';" in page.page_source
    assert "default-src 'none'; connect-src 'none';" in model.score(PROMPT).to_html()
