import os

import pytest

# No test reads or writes the user's own tuning file.
os.environ["TINY_OCL_TUNING_FILE"] = ""


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    """The CPU, and then the best OpenCL device, or the one that TINY_OCL_DEVICE names."""
    return request.param


def pytest_unconfigure(config):
    """Ends with the line that tests/run.sh adds up."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        passed, failed, errors = (len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error"))
        print(f"{passed} passed, {failed + errors} failed")
