"""One test of an outside suite, and the two ways to run it. Both are unprivileged."""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness import AS_USER, ENVIRONMENT, ISOLATE
from harness.daemon import Daemon, environment_options
from harness.process import Word, capture, open_directory


@dataclass(frozen=True)
class Outcome:
    passed: bool
    seconds: float
    status: str
    output: str = ""


@dataclass(frozen=True)
class Case:
    name: str
    command: Sequence[Word]
    success_text: str = ""  # A pass prints this, besides exiting with 0.
    directory: Path | None = None  # Where it starts, read-only; the default is a scratch directory.
    env: Mapping[str, str] = field(default_factory=dict)

    def run(self, daemon: Daemon | None, timeout: float) -> Outcome:
        """Runs natively if there is no daemon. Both sides write to the same kind of file system."""
        with open_directory() as scratch:
            env = {**ENVIRONMENT, **self.env, "TMPDIR": str(scratch), "HOME": str(scratch)}
            cwd = self.directory or scratch
            if daemon is None:
                return self._judge([ISOLATE, AS_USER, *self.command], timeout, cwd, env)
            options: list[Word] = ["--rw", scratch, "-w", cwd, *environment_options(env)]
            if self.directory:
                options += ["--ro", self.directory]
            command = daemon.run_command(*self.command, options=options)
            return self._judge(command, timeout, cwd, ENVIRONMENT)

    def _judge(
        self, command: Sequence[Word], timeout: float, cwd: Path, env: Mapping[str, str]
    ) -> Outcome:
        started = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="backslashreplace") as log:
            try:
                ended = capture(command, timeout=timeout, cwd=cwd, env=env, stdout=log, stderr=log)
                status = f"exit {ended.returncode}"
            except subprocess.TimeoutExpired:
                status = "timeout"
            log.seek(0)
            output = log.read()
        passed = status == "exit 0" and self.success_text in output
        return Outcome(passed, round(time.monotonic() - started, 2), status, output)
