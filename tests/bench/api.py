"""Times whole runs of the client with the daemon up: a start, one call, and a stream.

cd tests && python3 -m bench.api
"""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

from harness import ENVIRONMENT
from harness.daemon import Daemon, private_daemon
from harness.process import Word

ROUNDS = 30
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


def report(name: str, action: Callable[[], None], pause: float = 0.05) -> None:
    print(f"{name:<36}{median_seconds(action, ROUNDS, pause) * 1000:8.1f} ms", flush=True)


def time_stream(daemon: Daemon) -> None:
    with open(os.memfd_create("noise"), "w+b") as noise:
        block = os.urandom(1 << 20)
        noise.writelines(block for _ in range(STREAM_BYTES // len(block)))

        def copy() -> None:
            noise.seek(0)
            call(daemon, "run", "cat", stdin=noise)

        rate = STREAM_BYTES / median_seconds(copy, 3, 0) / 1e6
    print(f"{'1 GiB through cat':<36}{rate:8.0f} MB/s", flush=True)


def main() -> None:
    with private_daemon() as daemon:
        report("ps", lambda: call(daemon, "ps"))
        report("run /bin/true", lambda: call(daemon, "run", "/bin/true"))
        report("run /bin/true, back to back", lambda: call(daemon, "run", "/bin/true"), pause=0)
        time_stream(daemon)


if __name__ == "__main__":
    main()
