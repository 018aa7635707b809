"""docs/compatibility.md is what the system call table says, and the table has every call."""

import re

from harness import BUILD, TESTS
from harness.process import capture

PAGE = TESTS.parent / "docs/compatibility.md"

# The numbers in use in Linux 6.1, which is the version that kvmsbx presents.
NUMBERS = {*range(335), *range(424, 451)}


def generate():
    return capture([BUILD / "tests/tools/compatibility_page"], check=True).stdout


def test_page_is_current():
    assert PAGE.read_text() == generate(), "regenerate it with the command that it shows"


def test_every_call_has_a_row():
    macros = capture(["clang", "-dM", "-E", "-"], input="#include <asm/unistd_64.h>", check=True)
    calls = re.findall(r"#define __NR_(\w+) (\d+)", macros.stdout)
    names = {name for name, number in calls if int(number) in NUMBERS}
    assert "read" in names
    rows = [line for line in generate().splitlines() if line.startswith(("Full: ", "| `"))]
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row.split(" | ")[0])}
    assert names - listed == set()
