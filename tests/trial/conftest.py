import sys

import pytest

from gradblame.trial.worker.isolation.routes import usable_routes


@pytest.fixture(
    params=["overlayfs", "landlock", "python"] if sys.platform == "linux" else ["python"]
)
def route(request, monkeypatch):
    if request.param not in usable_routes({}):
        pytest.skip(f"this system has no {request.param}")
    monkeypatch.setenv("GRADBLAME_ISOLATION", request.param)
    return request.param
