"""Times the daemon through whole runs of the client: starts, streams, and policy pushes.

A push moves a directory from readable to hidden or back, and counts until it is on disk and in
force. `policy list` shows what the client and one call cost by themselves.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import ENVIRONMENT
from harness.daemon import Daemon, private_daemon
from harness.process import Word, open_directory

STREAM_BYTES = 1 << 30


def call(daemon: Daemon, *arguments: Word, **popen: Any) -> None:
    popen.setdefault("stdin", subprocess.DEVNULL)
    command = daemon.cli_command(*arguments)
    subprocess.run(command, stdout=subprocess.DEVNULL, env=ENVIRONMENT, check=True, **popen)


def median_seconds(action: Callable[[], None], rounds: int, pause: float) -> float:
    times = []
    for _ in range(rounds):
        time.sleep(pause)
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(name: str, action: Callable[[], None], rounds: int, pause: float = 0.05) -> None:
    print(f"{name:<36}{median_seconds(action, rounds, pause) * 1000:8.1f} ms", flush=True)


def time_stream(daemon: Daemon) -> None:
    with open(os.memfd_create("noise"), "w+b") as noise:
        block = os.urandom(1 << 20)
        noise.writelines(block for _ in range(STREAM_BYTES // len(block)))

        def copy() -> None:
            noise.seek(0)
            call(daemon, "run", "cat", stdin=noise)

        rate = STREAM_BYTES / median_seconds(copy, 3, 0) / 1e6
    print(f"{'1 GiB through cat':<36}{rate:8.0f} MB/s", flush=True)


def time_pushes(daemon: Daemon, work: Path, counts: list[int], rounds: int) -> None:
    (work / "data").mkdir()
    (work / "grant").write_text(f"name: bench\nfilesystem: [{{path: {work}/data}}]\n")
    (work / "revoke").write_text("name: bench\n")
    files = itertools.cycle([work / "grant", work / "revoke"])

    def push() -> None:
        call(daemon, "policy", "push", next(files))

    push()
    report("policy list", lambda: call(daemon, "policy", "list"), rounds)
    running = 0
    for count in sorted(counts):
        for _ in range(count - running):
            call(daemon, "run", "-d", "--policy", "bench", "sleep", "infinity")
        running = count
        report(f"policy push to {count}", push, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--sandboxes", type=int, nargs="+", default=[0, 1, 200])
    options = parser.parse_args()
    with private_daemon() as daemon, open_directory() as work:

        def run_true() -> None:
            call(daemon, "run", "/bin/true")

        report("run /bin/true", run_true, options.rounds)
        report("run /bin/true, back to back", run_true, options.rounds, pause=0)
        time_stream(daemon)
        time_pushes(daemon, work, options.sandboxes, options.rounds)


if __name__ == "__main__":
    main()
