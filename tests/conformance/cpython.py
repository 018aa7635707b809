"""CPython's own suite, from Debian's libpython3.11-testsuite. Each module is one case."""

from conformance.case import Case
from harness.process import capture

REQUIRED_PERCENT = 99
NATIVE_TIMEOUT = 900

REGRTEST = ["/usr/bin/python3", "-m", "test"]
# New kernels have no UDP-Lite, which would fail all of test_socket natively.
OPTIONS = ["--verbose3", "--ignore", "*UDPLITE*"]

# Modules that lean on the kernel and take little time.
QUICK = """
    test_epoll test_fcntl test_fileio test_glob test_mmap test_openpty test_os test_pathlib
    test_posix test_pty test_resource test_select test_shutil test_stat test_tempfile test_thread
    test_threading test_time
""".split()


def cases() -> list[Case]:
    modules = capture([*REGRTEST, "--list-tests"], check=True).stdout.split()
    # A module that is skipped whole exits with 0 too.
    return [Case(name, [*REGRTEST, *OPTIONS, name], "1 test OK") for name in modules]
