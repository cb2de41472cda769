from pathlib import Path

import numpy as np
import pytest

from tests import downloads
from tests.support import open_session, oracle, relative_error


@pytest.mark.download
def test_magika_on_python_source(provider):
    source = Path(downloads.__file__).read_bytes()
    feeds = {"bytes": np.frombuffer(source[:1024] + source[-1024:], np.uint8).astype(np.int32)[None]}
    (actual,), (expected,) = (
        open_session(downloads.magika(), provider).run(None, feeds),
        oracle(downloads.magika(), feeds),
    )
    assert actual.argmax() == expected.argmax()
    assert relative_error(actual, expected) < 1e-3
