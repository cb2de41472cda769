"""Real models, wholly on WebNN."""

import pytest

from tests import downloads
from tests.samples import text_image, token_batch
from tests.support import normal, oracle_session, relative_error

pytestmark = pytest.mark.download


def assert_matches(session, path, *all_feeds):
    reference = oracle_session(path)
    for feeds in all_feeds:
        assert relative_error(session.run(None, feeds)[0], reference.run(None, feeds)[0]) < 1e-4


def test_minilm(webnn):
    assert_matches(webnn(downloads.minilm()), downloads.minilm(), token_batch(2, 19), token_batch(1, 7))


@pytest.mark.parametrize(
    ("fetch", "feeds"),
    [
        (downloads.resnet50, lambda: {"pixel_values": normal(1, 3, 224, 224)}),
        (lambda: downloads.ppocr("det"), lambda: {"x": text_image(96, 160)}),
    ],
    ids=["resnet50", "ppocr-det"],
)
def test_cnn(webnn, built, layout, fetch, feeds):
    assert_matches(webnn(fetch(), preferredLayout=layout), fetch(), feeds())
    (request,) = built
    assert sum(call["method"] == "transpose" for call in request["calls"]) == (layout == "NHWC")
