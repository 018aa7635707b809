"""Each program in tests/guest checks itself, natively and in a sandbox, with equal output."""

import pytest

from harness import BUILD, SLOWDOWN, TESTS

NAMES = sorted(source.stem for source in (TESTS / "guest").glob("*.c"))

pytestmark = pytest.mark.rig


@pytest.mark.parametrize("name", NAMES)
def test_guest(same, name):
    env = {"KVMSBX_TEST_SLOWDOWN": str(SLOWDOWN)}
    assert same(BUILD / "tests/guest" / name, env=env).stdout.startswith("ok ")
