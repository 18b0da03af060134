"""The HTML reports, in headless Chromium."""

import json
import re
from xml.etree import ElementTree

import pytest
from conftest import MARKUP, PAIRS, TEXTS, get_readout, parse_last_number, run_cli, select_all
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

VIEWS = {
    "score": lambda m, _: m.score(MARKUP),
    "activations": lambda m, _: m.activations([MARKUP, TEXTS[0]]),
    "stream": lambda m, _: m.activations("One", site="resid_post", layers=2),
    "attention": lambda m, _: m.activations(MARKUP, site="attn_pattern"),
    "explain": lambda m, _: m.explain(MARKUP),
    "explain a set": lambda m, _: m.explain(TEXTS, target=" The"),
    "patch": lambda m, _: m.patch(**PAIRS[0], layers=[0, 9]),
    "patch a set": lambda m, _: m.patch(PAIRS, over="heads", layers=9),
    "attribute": lambda m, _: m.attribute(PAIRS, top=3),
    "attribute a text": lambda m, _: m.attribute(MARKUP, target=" end", over="tokens", top=2),
    "contrast": lambda m, files: m.contrast(TEXTS, files / "others.txt"),
    "neuron": lambda m, files: m.neuron("3.631", atlas=files / "atlas.jsonl"),
    "weights": lambda m, _: m.neuron("3.631"),
    "find": lambda m, files: m.neuron(find=" bank", atlas=files / "atlas.jsonl"),
    "promotes": lambda m, _: m.neuron(promotes=" Paris", layers=9),
}


@pytest.fixture
def open_html(browser, tmp_path):
    def load_html(html):
        (tmp_path / "page.html").write_text(html)
        browser.get((tmp_path / "page.html").as_uri())
        return browser

    yield load_html
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_supports_keyboard_and_a_360px_viewport(model, files, open_html, view):
    page = open_html(VIEWS[view](model, files).to_html())
    assert "openai-community/gpt2" in select_all(page, "#caption")[0].text
    assert not select_all(page, "img")
    initial_readout = get_readout(page)
    select_all(page, "[tabindex]")[0].send_keys(Keys.END, Keys.ENTER)
    assert get_readout(page) != initial_readout
    assert not re.search(r"NaN|undefined|\[object", select_all(page, "body")[0].text)
    page.execute_script("document.body.style.width = '360px'")
    assert page.execute_script("return document.body.scrollWidth") <= 360


def test_clicking_a_cell_shows_the_neuron_values_from_json(model, open_html):
    result = model.activations(TEXTS[:2])
    page = open_html(result.to_html())
    select_all(select_all(page, "svg")[1], "g rect")[12 * 7 + 3].click()
    values = result[1].values[:, 3]
    neuron = values[7].argmax()
    assert f"3.{neuron}" in select_all(page, "#neuron h2")[0].text
    for position, token in enumerate(select_all(select_all(page, "#neuron .text")[1], "span")[:4]):
        page.execute_script("arguments[0].dispatchEvent(new Event('pointerover', {bubbles: true}))", token)
        assert parse_last_number(get_readout(page)) == pytest.approx(values[position, neuron], abs=1e-3)
    select_all(page, "#token svg")[0].send_keys(Keys.HOME, Keys.DOWN, Keys.ENTER)
    assert f"3.{values[7].argsort()[-2]}" in select_all(page, "#neuron h2")[0].text


def test_attention_shows_weights_of_the_selected_head(model, open_html):
    result = model.activations(TEXTS[3], site="attn_pattern")
    page = open_html(result.to_html())
    select_all(page, "canvas")[12 * 11 + 4].click()
    select_all(page, "#head svg")[0].send_keys(Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.RIGHT)
    assert parse_last_number(get_readout(page)) == pytest.approx(result.values[3, 4, 11, 2], abs=1e-3)


def test_patch_shows_effects_and_hides_recovered_for_a_negative_gap(model, open_html):
    result = model.patch(PAIRS, over="heads", layers=9, positions=-1)
    page = open_html(result.to_html())
    select_all(page, "svg")[0].send_keys(*[Keys.DOWN] * 9)
    assert f"{result.effect[0, 9]:.3f} ± {result.standard_error[0, 9]:.3f}" in get_readout(page)
    assert "positions" in select_all(page, "#caption")[0].text

    pair = PAIRS[0] | {"target": PAIRS[0]["versus"], "versus": PAIRS[0]["target"]}
    with pytest.warns(UserWarning):
        page = open_html(model.patch(**pair, over="mlps").to_html())
    assert select_all(page, ".warning")
    assert "%" not in select_all(page, "main")[0].text


def test_atlas_search_and_navigation(files, open_html, tmp_path):
    atlas = ["--atlas", files / "atlas.jsonl"]
    run_cli("neuron", *atlas, "--html", tmp_path / "atlas.html")
    top_neuron = json.loads(run_cli("neuron", *atlas, "--find", " muddy", "--json"))["neurons"][0]
    page = open_html((tmp_path / "atlas.html").read_text())
    select_all(page, "input")[0].send_keys("Muddy")
    assert top_neuron["name"] in [button.text for button in select_all(page, "#list button")]
    select_all(page, "input")[0].send_keys(Keys.CONTROL, "a", Keys.NULL, top_neuron["name"])
    assert f"maximum {top_neuron['max']:.3f}" in select_all(page, "#neuron")[0].text

    promoted = json.loads(run_cli("neuron", top_neuron["name"], "--json"))["promotes"][0]
    assert f"{promoted['value']:.3f}" in select_all(page, "#neuron")[0].text

    nearest = json.loads(run_cli("neuron", top_neuron["name"], "--json"))["overlaps"][0]["neuron"]
    select_all(page, "#neuron svg.picks")[0].send_keys(Keys.ENTER)
    assert select_all(page, "#neuron h2")[0].text == f"Neuron {top_neuron['layer']}.{nearest}"
    select_all(page, "#neuron > button")[0].click()
    assert select_all(page, "#neuron h2")[0].text == f"Neuron {top_neuron['name']}"


def test_a_saved_figure_escapes_markup(model, open_html, tmp_path):
    page = open_html(model.activations(MARKUP).to_html())
    page.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    select_all(page, "figcaption button")[0].click()
    WebDriverWait(page, 60).until(lambda _: (tmp_path / "figure.svg").exists())
    figure = ElementTree.parse(tmp_path / "figure.svg")
    assert {element.tag.split("}")[1] for element in figure.iter()} == {"svg", "g", "rect", "text"}
    text = "".join(figure.getroot().itertext())
    assert "“</”" in text
    assert "openai-community/gpt2" in text


def test_a_notebook_escapes_markup(model, open_html):
    page = open_html(model.score(MARKUP)._repr_html_())
    assert [element.tag_name for element in select_all(page, "body *")] == ["iframe"]
    page.switch_to.frame(0)
    assert select_all(page, ".text")[0].text.startswith("</script><img src=x")
    page.switch_to.default_content()
