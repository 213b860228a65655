import sys

import pytest

from gradblame.trial.process.trial import Trial
from gradblame.trial.worker.isolation.routes import usable_routes


@pytest.fixture(
    params=["overlayfs", "landlock", "python"] if sys.platform == "linux" else ["python"]
)
def route(request, monkeypatch):
    if request.param not in usable_routes({}):
        pytest.skip(f"this system has no {request.param}")
    monkeypatch.setenv("GRADBLAME_ISOLATION", request.param)
    return request.param


@pytest.fixture
def runs(monkeypatch):
    """The role of each worker that is started."""
    roles, start = [], Trial.__init__

    def counted(trial, job, *rest):
        roles.append(job.plan.role)
        start(trial, job, *rest)

    monkeypatch.setattr(Trial, "__init__", counted)
    return roles
