"""Runs the GoogleTest binaries, so that one report covers every kind of test."""

import pytest

from harness import BUILD, TESTS
from harness.process import capture

AREAS = sorted(area.name for area in (TESTS / "unit").iterdir())

pytestmark = pytest.mark.rig


@pytest.mark.parametrize("area", AREAS)
def test_unit(area):
    result = capture([BUILD / f"tests/unit/{area}_test", "--gtest_brief=1"], timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
