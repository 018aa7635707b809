"""Measures crowding: many mappings, fds and threads, busy and idle sandboxes, and rapid starts.

cd tests && harness/isolate /usr/bin/python3 -m bench.scale
"""

import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import usage
from harness import BUILD
from harness.api import Client
from harness.daemon import Daemon, private_daemon
from harness.process import capture, words

CROWDED, OPCOST = BUILD / "tests/bench/crowded", BUILD / "tests/bench/opcost"
MIB = 1 << 20


def crowding(daemon: Daemon) -> None:
    counts = {"mappings": (10, 10000), "fds": (10, 10000), "threads": (10, 10000)}
    for kind, sizes in (counts | {"workers": (1, 2)}).items():
        for size in sizes:
            program = words([CROWDED, kind, size])
            native, sandbox = (
                statistics.median(float(capture(command, check=True).stdout) for _ in range(3))
                for command in (program, daemon.run_command(*program, options=["--tasks", "11000"]))
            )
            print(f"{size:6} {kind:9} native {native:14,.0f} ns, kvmsbx {sandbox:14,.0f} ns")


def busy_seconds(daemon: Daemon) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: daemon.run(OPCOST, "stat", "8000", check=True), range(8)))
    return time.perf_counter() - started


def busy(daemon: Daemon) -> None:
    with private_daemon(env={"KVMSBX_MAILBOX": "off"}) as exits:
        rounds = [(busy_seconds(daemon), busy_seconds(exits)) for _ in range(3)]
    mailbox, alone = map(statistics.median, zip(*rounds, strict=True))
    print(f"8 busy sandboxes: {mailbox:.2f} s with the mailbox, {alone:.2f} s with exits alone")


def start(api: Client, *args: bytes, detach: bool = False) -> None:
    *_, last = api("Run", {"start": {"process": {"args": args}, "detached": detach}})
    if not detach and (last.exit.reason, last.exit.code) != (last.exit.REASON_EXITED, 0):
        raise RuntimeError(last)


def starts(daemon: Daemon) -> None:
    api, count = Client(daemon.address), 1500
    cpu, started = usage.settled_cpu(), time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: start(api, b"/bin/true"), range(count)))
    rate = count / (time.perf_counter() - started)
    print(
        f"{rate:.0f} starts a second, {(usage.settled_cpu() - cpu) / count * 1000:.1f} ms CPU each"
    )


def kernel_memory() -> int:
    """What is neither free, a process's nor a file's."""
    lines = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    sizes = {line[0]: int(line[1]) * 1024 for line in lines}
    return sizes["MemTotal:"] - sum(sizes[f"{key}:"] for key in ("MemFree", "AnonPages", "Cached"))


def idle(daemon: Daemon) -> None:
    api, count = Client(daemon.address), 1000
    own, kernel = usage.memory(), kernel_memory()
    for _ in range(count):
        start(api, b"sleep", b"600", detach=True)
    cpu = usage.settled_cpu()
    time.sleep(5)
    print(
        f"{count} idle sandboxes: {(usage.settled_cpu() - cpu) * 1000:.0f} ms CPU in 5 s; each",
        f"{(usage.memory() - own) / count / MIB:.2f} MiB PSS and",
        f"{(kernel_memory() - kernel) / count / MIB:.2f} MiB of the kernel's",
    )


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for benchmark in (crowding, busy, starts, idle):
        with private_daemon() as daemon:
            benchmark(daemon)


if __name__ == "__main__":
    main()
