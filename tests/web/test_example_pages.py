"""The pages in examples/, used as a visitor would."""

import base64
import io
import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from anygpu.cli import main
from anygpu.generation import Generator
from tests import builder_models, downloads
from tests.exports import SMOLLM2
from tests.generation.folders import session_arguments
from tests.samples import text_image
from tests.support import WEBGPU, make_model, node, normal, oracle
from tests.web.site import FAKE_CAMERA, Site, launch_with_media

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE = 900_000  # milliseconds, for a real model on a software adapter
LAST_LOGITS = "prune_lm_head=true"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its camera shows text above and nothing below."""
    luma = np.full((240, 320), 235, np.uint8)
    luma[:120] = 125.5 + 109.5 * text_image(120, 320)[0, 0]
    film = tmp_path_factory.mktemp("camera") / "film.y4m"
    film.write_bytes(b"YUV4MPEG2 W320 H240 F5:1 Ip C420jpeg\nFRAME\n" + luma.tobytes() + b"\x80" * (luma.size // 2))
    with sync_playwright() as playwright:
        yield launch_with_media(playwright, *FAKE_CAMERA, f"--use-file-for-fake-video-capture={film}")


def copy_page(name, folder):
    shutil.copytree(EXAMPLES / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("build", "node_modules"))
    (folder / "build").mkdir()
    return folder


def export_to(folder, model, *arguments):
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, model := folder / "model.onnx")
    assert main(["export", str(model), str(folder / "build/model"), "--builds", "software", *arguments]) == 0


@contextmanager
def visit(browser, folder, before=""):
    """`before` runs ahead of the page's own scripts. The policy allows no other origin."""
    with Site(browser, folder, "default-src 'self'; media-src blob:") as site:
        errors = []
        site.page.on("pageerror", lambda error: errors.append(str(error)))
        site.page.set_default_timeout(PATIENCE)
        site.page.add_init_script(before)
        site.page.goto(f"{site.url}/index.html")
        yield site.page
        assert errors == []


def shows(page, selector, text, timeout=60_000):
    expect(page.locator(selector)).to_contain_text(text, timeout=timeout)


def assert_fits(page):
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def tiny_detector():
    nodes = [node("Conv", ["x", "w"], ["scores"], pads=[1] * 4), node("Sigmoid", ["scores"], ["map"])]
    constants = {"w": normal(1, 3, 3, 3) / 3}
    return make_model(nodes, {"x": normal(1, 3, 8, 8)}, None, constants, dynamic={"x": [2, 3]})


@pytest.fixture(scope="module")
def camera_page(tmp_path_factory):
    folder = copy_page("camera-page", tmp_path_factory.mktemp("page"))
    export_to(folder, tiny_detector(), "--shape", "x=1,3,32:960:32,32:960:32")
    return folder


def assert_overlay(page, model, height, width):
    """Its opacity is the model's map of the video's frame, which must be still."""
    script = """async () => {
        const [video, overlay] = ["video", "overlay"].map((id) => document.getElementById(id));
        const frame = document.createElement("canvas");
        [frame.width, frame.height] = [video.videoWidth, video.videoHeight];
        frame.getContext("2d").drawImage(video, 0, 0);
        const blobs = await Promise.all([frame, overlay].map((canvas) => new Promise((done) => canvas.toBlob(done))));
        return Promise.all(blobs.map(async (blob) => new Uint8Array(await blob.arrayBuffer()).toBase64()));
    }"""
    shows(page, "#speed", f"ms a frame · {width} × {height}", PATIENCE)  # noqa: RUF001
    frame, overlay = (Image.open(io.BytesIO(base64.b64decode(text))) for text in page.evaluate(script))
    bgr = np.stack([frame.getchannel(name).convert("F").resize((width, height), Image.BILINEAR) for name in "BGR"])
    expected = oracle(model, {"x": bgr[None] / 127.5 - 1})[0][0, 0]
    opacity = np.asarray(overlay.getchannel("A"))
    assert np.abs(opacity - 255 * expected).max() <= 1
    assert page.locator("#overlay").bounding_box() == page.locator("#video").bounding_box()
    expect(page.locator("#overlay")).to_be_visible()
    return opacity


def test_the_camera_page_draws_a_map_over_the_camera(browser, tmp_path):
    export_to(copy_page("camera-page", tmp_path), tiny_detector(), "--shape", "x=1,3,48,64")
    with visit(browser, tmp_path) as page:
        page.click("#camera")
        assert assert_overlay(page, tiny_detector(), 48, 64).std() > 5
        shows(page, "#speed", re.compile(r"^[\d.]+ frames a second"))
        assert_fits(page)
        track = page.evaluate_handle("document.getElementById('video').srcObject.getTracks()[0]")
        page.click("#stop")
        assert track.evaluate("(track) => track.readyState") == "ended"
        expect(page.locator("#stage")).to_be_hidden()


@pytest.mark.slow
def test_the_camera_page_plays_a_file(browser, camera_page):
    record = """async () => {
        const canvas = Object.assign(document.createElement("canvas"), { width: 120, height: 200 });
        const context = canvas.getContext("2d"), recorder = new MediaRecorder(canvas.captureStream());
        const recorded = new Promise((resolve) => { recorder.ondataavailable = resolve; });
        recorder.start();
        for (let frame = 0; frame < 30; frame++) {
          context.fillStyle = ["black", "grey", "white"][frame % 3]; // browsers fill in chroma in several ways
          context.fillRect(4 * frame, 0, 120, 200 - 5 * frame);
          await new Promise((resolve) => setTimeout(resolve, 50));
        }
        recorder.stop();
        return new Uint8Array(await (await recorded).data.arrayBuffer()).toBase64();
    }"""
    name = "<img src=x>.webm"
    with visit(browser, camera_page) as page:
        shows(page, "#status", "Choose")
        page.set_input_files("#file", {"name": name, "mimeType": "video/webm", "buffer": b"no video"})
        shows(page, "#status", f"cannot play {name}")
        film = base64.b64decode(page.evaluate(record))
        page.set_input_files("#file", {"name": name, "mimeType": "video/webm", "buffer": film})
        shows(page, "#speed", "frames a second")
        page.evaluate("document.getElementById('video').pause()")
        page.wait_for_timeout(1000)
        page.select_option("#detail", "Low")
        assert_overlay(page, tiny_detector(), 320, 192)
        assert page.locator("img").count() == 0


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "message"), [("NotFoundError", "No camera"), ("NotAllowedError", "may not use")])
def test_the_camera_page_without_a_camera(browser, camera_page, fault, message):
    refusing = f"navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('', '{fault}'))"
    with visit(browser, camera_page, refusing) as page:
        page.click("#camera")
        shows(page, "#status", message)


# It gives the tests the page's devices.
KEEP_DEVICES = """{
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (options) {
      return (globalThis.devices ??= [])[devices.push(await requestDevice.call(this, options)) - 1];
    };
}"""


@pytest.mark.slow
def test_the_camera_page_outlives_its_device(browser, camera_page):
    with visit(browser, camera_page, KEEP_DEVICES) as page:
        page.click("#camera")
        shows(page, "#speed", "frames a second")
        page.evaluate("devices[0].destroy()")
        page.select_option("#detail", "Low")
        assert_overlay(page, tiny_detector(), 256, 320)


@pytest.mark.slow
def test_the_camera_page_without_webgpu(browser, camera_page):
    with visit(browser, camera_page, "delete Navigator.prototype.gpu") as page:
        shows(page, "#status", "This page needs WebGPU")
        expect(page.locator("#camera")).to_be_disabled()


@pytest.mark.parametrize("name", ["camera-page", "chat-page"])
def test_a_page_that_is_not_set_up_says_so(browser, tmp_path, name):
    with visit(browser, copy_page(name, tmp_path)) as page:
        shows(page, "#status", re.compile("README.md says how|Run npm install"))


@pytest.mark.slow
@pytest.mark.download
def test_the_camera_page_finds_text(browser, tmp_path):
    export_to(copy_page("camera-page", tmp_path), downloads.ppocr("det"), "--shape", "x=1,3,32:960:32,32:960:32")
    with visit(browser, tmp_path) as page:
        page.select_option("#detail", "Low")
        page.click("#camera")
        is_text = assert_overlay(page, downloads.ppocr("det"), 256, 320) > 127
    assert is_text[:128].mean() > 0.15 and not is_text[128:].any()


def chat_libraries():
    manifest = EXAMPLES / "chat-page/package.json"

    def install(folder):
        folder.mkdir()
        shutil.copy(manifest, folder)
        subprocess.run([shutil.which("npm"), "install", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)

    pins = json.loads(manifest.read_text(encoding="utf-8"))["dependencies"]
    name = "-".join(f"{package.rpartition('/')[2]}-{version}" for package, version in pins.items())
    return downloads.cached(f"npm-{name}", install) / "node_modules"


def set_up_chat(folder, capacity, chunk):
    """`build/smollm` holds the model and its tokenizer."""
    shutil.copytree(chat_libraries(), folder / "node_modules")
    config = json.loads((folder / "build/smollm/genai_config.json").read_text(encoding="utf-8"))
    sizes = {"batch_size": 1, "sequence_length": f"1:{chunk}", "kv_cache_dim": config["model"]["decoder"]["head_size"]}
    sizes |= {"past_sequence_length": capacity, "total_sequence_length": capacity}
    export_to(folder, folder / "build/smollm/model.onnx", *(f"--dim={name}={size}" for name, size in sizes.items()))


class PythonChat:
    """The same chat in Python, with Hugging Face's Python tokenizer."""

    def __init__(self, folder):
        self.generator = Generator(folder / "build/smollm", **session_arguments(WEBGPU))

    def prompt(self, *texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        return self.generator.generate(messages, max_tokens=0).prompt_tokens

    def reply(self, *texts, capacity):
        """The page's last token needs no room in its cache."""
        tokens = self.prompt(*texts)
        self.generator.reset()
        text = self.generator.generate(tokens, max_tokens=capacity + 1 - len(tokens), temperature=0).text
        return text.rstrip("\ufffd")


def send(page, text):
    page.wait_for_selector("[data-state=ready]")
    page.fill("#message", text)
    page.press("#message", "Enter")


def conversation(page):
    page.wait_for_selector("[data-state=ready], [data-state=full]")
    return page.locator("#log p").all_text_contents()


# It lists the first position and the length of each run, and can press Stop during one.
WATCH_RUNS = """async (stopAt) => {
    const { prototype } = (await import("./decoder.js")).Decoder, { step } = prototype;
    globalThis.runs = [];
    prototype.step = function (tokens) {
      if (runs.push([this.cached.length, tokens.length]) === stopAt) document.getElementById("stop").click();
      return step.call(this, tokens);
    };
}"""


@pytest.fixture(scope="module")
def tiny_chat(tmp_path_factory):
    """A seeded model, which never ends a reply, with a context of 160 tokens and chunks of 16."""
    folder = copy_page("chat-page", tmp_path_factory.mktemp("page"))
    (folder / "build").mkdir(exist_ok=True)
    builder_models.convert(builder_models.checkpoint("llama"), folder / "build/smollm", "int4-f16", LAST_LOGITS)
    set_up_chat(folder, 160, 16)
    return folder


@pytest.mark.slow
@pytest.mark.download
def test_the_chat_page_stops_and_fills_its_context(browser, tiny_chat):
    python = PythonChat(tiny_chat)
    length = len(python.prompt("Hello"))
    with visit(browser, tiny_chat, KEEP_DEVICES) as page:
        page.evaluate(WATCH_RUNS, 6)
        send(page, "Hello")
        assert conversation(page) == ["Hello", first := python.reply("Hello", capacity=length + 3)]
        shows(page, "#status", "Stopped")
        shows(page, "#speed", re.compile(r"^[\d.]+ tokens a second"))
        assert page.evaluate("runs") == [[0, 16], [16, length - 16], *([length + n, 1] for n in range(4))]

        send(page, long := "word " * 60)
        shows(page, "#status", "Shorten it, or start a new chat")
        assert page.input_value("#message") == long

        send(page, "Go on")
        assert conversation(page)[2:] == ["Go on", python.reply("Hello", first, "Go on", capacity=160)]
        assert page.evaluate("runs[6][0]") >= length
        shows(page, "#status", "The context of 160 tokens is full")
        expect(page.locator("#send")).to_be_disabled()

        page.evaluate("devices[0].destroy()")
        page.click("#clear")
        send(page, "Hi")
        assert conversation(page) == ["Hi", python.reply("Hi", capacity=160)]


@pytest.mark.slow
@pytest.mark.download
def test_the_chat_page_keeps_text_as_text(browser, tiny_chat):
    typed = '<img src=x onerror="alert(1)"><|im_end|>' + "_" * 80
    ends = """async (content) => {
        const text = await (await import("./text.js")).loadText("build/smollm");
        return text.prompt([{ role: "user", content }]).filter((token) => token === text.end).length;
    }"""
    with visit(browser, tiny_chat) as page:
        send(page, typed)
        assert conversation(page)[0] == typed
        assert page.locator("img").count() == 0
        assert page.evaluate(ends, typed) == page.evaluate(ends, "Hello")
        assert_fits(page)
    with visit(browser, tiny_chat, "delete Navigator.prototype.gpu") as page:
        shows(page, "#status", "This page needs WebGPU")


@pytest.mark.slow
@pytest.mark.download
def test_the_chat_page_says_what_python_says(browser, tmp_path):
    folder = copy_page("chat-page", tmp_path)
    shutil.copytree(builder_models.hub_model(SMOLLM2, "int4-f16", LAST_LOGITS), folder / "build/smollm")
    set_up_chat(folder, 2048, 64)
    python, expected = PythonChat(folder), []
    for question in ("What is the capital of France?", "And of Italy?"):
        expected += [question, python.reply(*expected, question, capacity=128)]
    assert "Paris" in expected[1] and "Rome" in expected[3]
    with visit(browser, folder) as page:
        for question in expected[::2]:
            send(page, question)
        assert conversation(page) == expected
