"""Training code that we did not write. `make test-real` installs the libraries and runs this.

The file's name keeps it out of `make test`.
"""

from pathlib import Path

import pytest

from support.watched import programs, run

PROGRAMS = programs(Path(__file__).with_name("programs.txt"))
LEVELS = pytest.mark.parametrize("deep", [True, False], ids=["deep", "light"])


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(watched):
    return [weight.tolist() for weight in watched.variables["trained"].state_dict().values()]


@LEVELS
@pytest.mark.parametrize("text", PROGRAMS)
def test_a_healthy_run_is_quiet_and_gives_the_same_weights(text, deep):
    text = f"FAULTY = False\n{text}"
    watched = run(text, deep)
    assert (watched.error, watched.findings) == (None, ())
    assert watched.diagnosis.steps > 1
    assert weights(watched) == weights(run(text, watch=False))


@LEVELS
@pytest.mark.parametrize("text", PROGRAMS)
def test_a_planted_fault_is_blamed_on_the_users_line(text, deep):
    watched = run(f"FAULTY = True\n{text}", deep)
    assert [finding.blame.line for finding in watched.findings] == [watched.line("blame")]
