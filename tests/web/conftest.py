import onnx
import pytest
from playwright.sync_api import sync_playwright

from anygpu.cli import main
from tests.web.site import Site, launch


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def site(browser, tmp_path):
    """Serves `tmp_path`, where `export` writes the folder `model`."""
    with Site(browser, tmp_path) as served:
        yield served


@pytest.fixture
def export(tmp_path):
    def run(model, *arguments, status=0):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "model.onnx")
        assert main(["export", str(model), str(tmp_path / "model"), *map(str, arguments)]) == status
        return tmp_path / "model"

    return run
