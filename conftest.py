"""Settings for the whole suite: how nbval compares the notebooks, and no skipping in CI."""

import gc
import os
import signal
import sys
from pathlib import Path

import pytest

SANITIZE = Path(__file__).parent / "tests" / "lessons" / "sanitize.cfg"

# A picture's layout depends on the fonts and on Graphviz's release. Each has a text/plain twin.
PICTURES = ("text/html", "image/svg+xml")

collect_ignore_glob = ["tests/*.ipynb"]  # fixtures, which nbval must not run


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, which a test's program would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if getattr(config.option, "nbval", False):
        # Building the font cache prints a warning, which must not land in a lesson's output.
        import matplotlib.font_manager  # noqa: F401
        from nbval.kernel import RunningKernel

        config.option.nbval_sanitize_with = config.option.nbval_sanitize_with or str(SANITIZE)
        RunningKernel.execute_cell_input = execute_and_count


def execute_and_count(kernel, source, allow_stdin=None):
    """Run a cell as Jupyter does. nbval's own way numbers every cell 1, and reports name cells."""
    return kernel.kc.execute(source, allow_stdin=allow_stdin, stop_on_error=False)


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += PICTURES
        if sys.platform != "linux":  # the first trial warns that it cannot protect every file
            collector.skip_compare += ("stderr",)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would visit all the modules and all the tests


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


def fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure. {report.longrepr[-1]}"
    return report
