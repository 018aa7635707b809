"""Fixtures of the end-to-end tests. docs/testing.md shows how to use them."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ENVIRONMENT
from harness.daemon import environment_options, private_daemon
from harness.process import capture, open_directory, shell_status

# A file that lists the tests that have passed, so that a second attempt runs only the rest.
PASSED = os.environ.get("KVMSBX_TEST_PASSED")


def pytest_collection_modifyitems(items):
    if PASSED:
        done = Path(PASSED).read_text().splitlines()
        items[:] = [item for item in items if item.nodeid not in done]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    item.all_passed = getattr(item, "all_passed", True) and report.passed
    if PASSED and report.when == "teardown" and item.all_passed:
        with open(PASSED, "a") as passed:
            print(item.nodeid, file=passed)


@pytest.fixture(scope="session")
def shared_daemon():
    with private_daemon() as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """The daemon that most tests share. It must survive each; a failure shows what it logged."""
    with open(shared_daemon.log, errors="replace") as log:
        log.seek(0, 2)
        yield shared_daemon
        print(log.read())
    assert shared_daemon.process.poll() is None, "kvmsbxd died"


@pytest.fixture
def new_daemon():
    """Starts daemons for this test alone. Takes the arguments of `private_daemon`."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **keywords: stack.enter_context(
            private_daemon(*arguments, **keywords)
        )


@pytest.fixture
def user_daemon(new_daemon):
    """A daemon and a client that run as an ordinary user."""
    return new_daemon(unprivileged=True)


@pytest.fixture
def run(daemon):
    """run("cat", path, options=["--ro", path], input=...) gives a CompletedProcess."""
    return daemon.run


@pytest.fixture
def work():
    """An empty directory that any user can reach and write to."""
    with open_directory() as directory:
        yield directory


@pytest.fixture
def same(run, work):
    """same(program...) runs it natively and in a sandbox, and returns the sandbox's result.

    Both start in `work`, writable and with the contents that it has now. Both must end with
    `status` and print the same on stdout.
    """

    def compare(*program, status=0, options=(), env=None, **keywords):
        env = ENVIRONMENT | {"HOME": str(work)} | (env or {})
        with open_directory() as saved:
            subprocess.run(["cp", "-a", f"{work}/.", saved], check=True)
            native = capture(program, cwd=work, env=env, **keywords)
            shutil.rmtree(work)
            subprocess.run(["cp", "-a", saved, work], check=True)
        assert shell_status(native.returncode) == status, (
            f"fails natively:\n{native.stdout}{native.stderr}"
        )
        options = ["--rw", work, "-w", work, *environment_options(env), *options]
        sandboxed = run(*program, options=options, **keywords)
        print(sandboxed.stderr)
        assert sandboxed.stdout == native.stdout
        assert sandboxed.returncode == status
        return sandboxed

    return compare
