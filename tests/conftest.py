import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import HealthCheck, settings

from tests.support import CPU, WEBGPU

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(params=[CPU, WEBGPU], ids=["cpu", "webgpu"], scope="session")
def provider(request):
    return request.param
