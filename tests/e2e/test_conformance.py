"""The quick part of CPython's own suite."""

import pytest

from harness import TESTS
from harness.process import capture


@pytest.mark.timeout(900)
def test_cpython_quick(work):
    command = [TESTS / "conformance/run", "cpython", "--quick", "--results", work]
    result = capture(command, timeout=900)
    outputs = "".join(path.read_text()[-3000:] for path in work.glob("sandbox/*.txt"))
    assert result.returncode == 0, result.stdout + result.stderr + outputs
