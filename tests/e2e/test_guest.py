"""Each program in tests/guest checks itself, natively and in a sandbox, with equal output."""

import pytest

from harness import BUILD, TESTS

NAMES = sorted(source.stem for source in (TESTS / "guest").glob("*.c"))

pytestmark = pytest.mark.rig


@pytest.mark.parametrize("name", NAMES)
def test_guest(same, name):
    assert same(BUILD / "tests/guest" / name).stdout.startswith("ok ")
