"""The page as a user meets it. test_answers.py has its numbers."""

import io

import numpy as np
import pytest
from PIL import Image

import edgeproof
from edgeproof.runtime_bench.model import Model
from tests.apps.cases import AWKWARD
from tests.apps.runners import Row, samples_of
from tests.runtime_bench import peers

pytestmark = [pytest.mark.peer, pytest.mark.usefixtures("no_child")]


@pytest.fixture
def opened(browser, made_up, root, request):
    def open_page(name):
        out = root / "pages" / request.function.__name__ / name.replace(" ", "-")
        browser.open(edgeproof.app(made_up[name].folder, lang="web", out=out).folder)
        return made_up[name]

    return open_page


@pytest.mark.parametrize("window", [(320, 568), (844, 390)])
def test_it_fits_a_phone_and_draws_the_boxes(browser, opened, tmp_path, window):
    opened("yolov5")
    browser.resize(*window)
    Image.new("RGB", (400, 300), "black").save(tmp_path / "black.png")
    browser.choose(tmp_path / "black.png")
    outside = browser.run("""return [...document.querySelectorAll("body > *, .button")].filter((one) => {
        const { left, top, right, bottom } = one.getBoundingClientRect();
        const isCut = one.scrollWidth > one.clientWidth;
        return left < 0 || top < 0 || right > innerWidth || bottom > innerHeight || isCut;
    }).map((one) => one.outerHTML)""")
    assert (outside, browser.run("return [innerWidth, innerHeight]")) == ([], [*window])
    browser.run("document.querySelector('main').hidden = true")
    colours = {colour for _, colour in Image.open(io.BytesIO(browser.screenshot())).getcolors(2**24)}
    assert any(colour[:3] == (104, 243, 173) for colour in colours)  # the first class's
    browser.resize(390, 844)


def test_names_stay_text_and_an_untrained_model_is_marked(browser, opened):
    case = opened("readings")
    browser.choose(*next(samples_of(case.samples, Model.open(case.folder / "model.onnx").spec)))
    assert browser.text("h1") == AWKWARD[2] + AWKWARD[1] and not browser.text("b")
    assert all(name in browser.text("#answer") for name in AWKWARD[:5])
    assert "untrained" not in browser.text("body")
    opened("classifier")
    assert "untrained" in browser.text("body")


def test_nothing_leaves_the_page_not_even_for_its_own_host(browser, opened):
    case = opened("classifier")
    browser.requests.clear()
    assert "ms" in browser.choose(case.samples[0])
    refusal = browser.run(
        "return fetch('upload', { method: 'POST', body: 'photo' }).catch((error) => error.name)"
    )
    browser.run(
        "await new Promise((done) => Object.assign(new Image(), { onerror: done, src: 'upload?photo' }))"
    )
    assert (refusal, browser.requests) == ("TypeError", [])


def test_the_camera_runs_until_a_photo_is_chosen(browser, opened):
    case = opened("masks")
    browser.run("document.getElementById('camera').click()")
    for _ in range(2):
        browser.run("window.lastAnswer = null")
        peers.eventually(lambda: browser.run("return Boolean(lastAnswer)"))
    assert "ms" in browser.status() and browser.run("return video.playsInline && video.muted")
    browser.run("window.track = video.srcObject.getTracks()[0]")
    browser.choose(case.samples[0])
    assert browser.run("return track.readyState") == "ended" and not browser.complaints


def test_bad_input_and_an_unported_decoder_are_told(browser, opened, tmp_path):
    case = opened("own decoder")
    assert browser.choose(case.samples[0]) == "Port decode from my_decoder.py to decoder.js."
    assert "cannot read model.onnx" in browser.choose(case.folder / "model.onnx")
    case = opened("integers")
    np.save(tmp_path / "turned.npy", np.zeros((2, 4, 5)))
    assert "Give N samples as (N, 5, 4)" in browser.choose(Row(tmp_path / "turned.npy", 0, None))
    assert "Cannot read model.onnx" in browser.choose(Row(case.folder / "model.onnx", 0, None))
    assert "ms" in browser.choose(Row(case.samples[0], 99, None))
