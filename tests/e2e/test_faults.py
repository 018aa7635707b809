"""Broken programs end with the right signal or a clear error, and the daemon carries on."""

import signal
from pathlib import Path

import pytest

from harness import BUILD

MISBEHAVE = BUILD / "tests/programs/misbehave"
TRUE = Path("/bin/true").read_bytes()

pytestmark = pytest.mark.rig


@pytest.fixture(autouse=True)
def daemon_carries_on(run):
    yield
    assert run("echo", "alive").stdout == "alive\n"


SIGNALS = {
    "wild_pointer": signal.SIGSEGV,
    "kernel_pointer": signal.SIGSEGV,
    "non_canonical": signal.SIGSEGV,
    "write_read_only": signal.SIGSEGV,
    "execute_data": signal.SIGSEGV,
    "stack_overflow": signal.SIGSEGV,
    "hlt": signal.SIGSEGV,
    "cli": signal.SIGSEGV,
    "read_cr3": signal.SIGSEGV,
    "wrmsr": signal.SIGSEGV,
    "port_in": signal.SIGSEGV,
    "ud2": signal.SIGILL,
    "int3": signal.SIGTRAP,
    "divide": signal.SIGFPE,
}


@pytest.mark.parametrize("way", SIGNALS)
def test_fault(same, way):
    assert same(MISBEHAVE, way, status=128 + SIGNALS[way]).stdout == "before\n"


def test_int_0x80_is_a_fault_as_on_linux_without_32_bit_support(run):
    result = run(MISBEHAVE, "int80")
    assert (result.returncode, result.stdout) == (128 + signal.SIGSEGV, "before\n")


def patched(offset, data):
    return TRUE[:offset] + data + TRUE[offset + len(data) :]


# What the file holds, then the exit statuses and the words of a clear error.
BAD_FILES = {
    "empty": (b"", {126}, "format|ELF"),
    "cut_in_header": (TRUE[:40], {126}, "format|ELF|truncated"),
    "cut_in_segment_table": (TRUE[:200], {126}, "format|ELF|truncated"),
    "cut_in_segments": (TRUE[:5000], {126}, "format|ELF|truncated"),
    "aarch64": (patched(18, b"\xb7\0"), {126}, "x86-64|architecture"),
    "32_bit": (patched(4, b"\1"), {126}, "x86-64|architecture|32-bit"),
    "segment_table_past_end": (patched(32, b"\xff" * 8), {126}, "format|ELF|truncated"),
    "missing_loader": (TRUE.replace(b"/lib64/ld-", b"/lib64/no-"), {126, 127}, "/lib64/no-"),
    "missing_interpreter": (b"#!/no/such/shell\n", {126, 127}, "/no/such/shell"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_program_file(run, work, kind):
    content, statuses, causes = BAD_FILES[kind]
    program = work / "program"
    program.write_bytes(content)
    program.chmod(0o755)
    result = run(program)
    assert result.returncode in statuses, result.stderr
    assert str(program) in result.stderr
    assert any(cause in result.stderr for cause in causes.split("|")), result.stderr
