"""A classical model's numbers run in a page."""

import pytest

from tests.classical import EDGES, MODES, regressor, support_vector_classifier
from tests.support import assert_close, normal, oracle

MODELS = {
    "forest": lambda x: regressor(x, 3, count=20, modes=MODES, values=EDGES),
    "svm": lambda x: support_vector_classifier(x, 3, probabilities=True),
}


@pytest.mark.parametrize("name", MODELS)
def test_gives_onnxruntimes_results(export, site, name):
    model, _ = MODELS[name](normal(1, 4))
    export(model, "--shape=x0=1:60,4", "--builds=software")
    feeds = [{"x0": normal(rows, 4)} for rows in (1, 50)]
    if name == "forest":
        feeds[1]["x0"][: len(EDGES), 1] = EDGES
    assert_close(site.run(*feeds), [oracle(model, feed) for feed in feeds])
