"""Runs firewall/cases.py on a made-up host: a network namespace with no way out."""

import sys

from harness import TESTS
from harness.process import capture


def test_firewall():
    folder = TESTS / "e2e/firewall"
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", folder / "cases.py"]
    result = capture([folder / "made-up-host", *pytest], cwd=TESTS, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
