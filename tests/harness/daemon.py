"""A private kvmsbxd and the client that talks to it.

with private_daemon() as daemon:
    daemon.run("cat", "/data/x", options=["--ro", "/srv:/data"]).stdout
    daemon.cli("ps", "--json").stdout
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import AS_USER, BIN, ENVIRONMENT, SLOWDOWN
from harness.process import (
    Completed,
    Word,
    accepts,
    background,
    capture,
    open_directory,
    wait_until,
    words,
)


@dataclass(frozen=True)
class Daemon:
    process: "subprocess.Popen[Any]"
    directory: Path  # Holds the socket, the state directory and the log.
    client: Sequence[Word]

    @property
    def socket(self) -> Path:
        return self.directory / "socket"

    @property
    def address(self) -> str:
        return f"unix:{self.socket}"

    @property
    def log(self) -> Path:
        return self.directory / "log"

    def cli_command(self, *arguments: Word) -> list[str]:
        return words([*self.client, "--address", self.address, *arguments])

    def run_command(self, *program: Word, options: Sequence[Word] = ()) -> list[str]:
        return self.cli_command("run", *options, "--", *program)

    def cli(self, *arguments: Word, **keywords: Any) -> Completed:
        """Runs kvmsbx-cli. Takes the keywords of `capture`."""
        keywords.setdefault("env", ENVIRONMENT)
        return capture(self.cli_command(*arguments), **keywords)

    def run(self, *program: Word, options: Sequence[Word] = (), **keywords: Any) -> Completed:
        """Runs a program in a new sandbox. Takes the keywords of `capture`."""
        return self.cli("run", *options, "--", *program, **keywords)


def environment_options(environment: Mapping[str, str]) -> list[str]:
    return [word for key, value in environment.items() for word in ("-e", f"{key}={value}")]


@contextlib.contextmanager
def private_daemon(
    *arguments: Word,
    unprivileged: bool = False,
    env: Mapping[str, str] | None = None,
    programs: Path = BIN,
    wrapper: Sequence[Word] = (),
) -> Iterator[Daemon]:
    """Starts a daemon in a temporary directory. `unprivileged` applies to its client too."""
    with open_directory() as directory, open(directory / "log", "w") as log:
        # Another user may be unable to reach the build directory.
        programs = shutil.copytree(programs, directory / "bin") if unprivileged else programs
        launcher = [AS_USER] if unprivileged else []
        command: list[Word] = [*wrapper, *launcher, programs / "kvmsbxd", *arguments]
        command += ["--listen", f"unix:{directory}/socket", "--state-dir", directory / "state"]
        with background(
            command, stdout=log, stderr=log, env={**os.environ, **(env or {})}
        ) as process:
            daemon = Daemon(process, directory, [*launcher, programs / "kvmsbx-cli"])
            wait_until(lambda: accepts(daemon.socket) or process.poll() is not None, "kvmsbxd")
            if process.poll() is not None:
                raise RuntimeError(f"kvmsbxd did not start:\n{daemon.log.read_text()}")
            try:
                yield daemon
            finally:
                process.terminate()
                process.wait(20 * SLOWDOWN)
