"""What is measured, and kvmsbx's target for each."""

import contextlib
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import usage
from bench.runners import Runner
from harness import BUILD, ENVIRONMENT, TESTS
from harness.process import Word, accepts, background, free_port, open_directory, wait_until, words
from harness.servers import nginx_command, redis_command

MIB = 1 << 20


@dataclass(frozen=True)
class Sample:
    value: float
    wall: float  # Seconds, for the whole command.
    cpu: float


@dataclass(frozen=True)
class Case:
    name: str
    unit: str
    measure: Callable[[Runner, Path], Sample]
    target: float  # A ratio to native, or a value in `unit` if `absolute`.
    absolute: bool = False

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


def prepare(files: Path) -> None:
    shutil.copy(BUILD / "tests/bench/opcost", files)
    shutil.copy(TESTS / "bench/opcost.c", files)
    shutil.copytree(TESTS / "bench/workloads", files / "workloads")
    (files / "index.html").write_text("x" * 612)


def timed(command: Sequence[Word]) -> tuple[str, float, float]:
    """A command's output, wall time and CPU time."""
    cpu = usage.settled_cpu()
    started = time.perf_counter()
    # Without a deadline, Python waits for the end instead of polling for it.
    ended = subprocess.run(
        words(command), env=ENVIRONMENT, cwd="/", input="", capture_output=True, text=True
    )
    wall = time.perf_counter() - started
    if any("kvmsbx-cli" in word for word in words(command)):
        time.sleep(0.1)  # The daemon waits before it warms the next sandbox.
    if ended.returncode != 0:
        raise RuntimeError(f"exit status {ended.returncode}: {ended.stderr.strip()}")
    return ended.stdout, wall, usage.settled_cpu() - cpu


def operation(name: str, runner: Runner, files: Path) -> Sample:
    output, wall, cpu = timed(runner.command(files / "opcost", name))
    return Sample(float(output.split()[-1]), wall, cpu)


def program(line: str, runner: Runner, files: Path) -> Sample:
    _, wall, cpu = timed(runner.command(*shlex.split(line.format(files=files))))
    return Sample(wall * 1000, wall, cpu)


def stream(runner: Runner, files: Path) -> Sample:
    size = 1024 * MIB
    cat = shlex.join(words(runner.command("/bin/cat")))
    output, wall, cpu = timed(["sh", "-c", f"head -c {size} /dev/zero | {cat} | wc -c"])
    if int(output) != size:
        raise RuntimeError(f"{int(output)} of {size} bytes arrived")
    return Sample(size / wall / 1e6, wall, cpu)


def served(command: list[Word], port: int, client: str, rate: str) -> Sample:
    """The rate that an outside client reports, and the CPU time of all but that client."""
    with background(command, env=ENVIRONMENT, cwd="/", stdout=subprocess.DEVNULL) as server:
        wait_until(lambda: accepts(port) or server.poll() is not None, "the server")
        before = usage.reaped_cpu()
        output, wall, cpu = timed(client.split())
        found = re.search(rate, output)
        if not found or "Non-2xx" in output:
            raise RuntimeError(output)
        return Sample(float(found[1]), wall, cpu - (usage.reaped_cpu() - before))


def redis(runner: Runner, files: Path) -> Sample:
    port = free_port()
    client = f"redis-benchmark -p {port} -t get -c 32 -n 50000 --csv"
    return served(runner.command(*redis_command(port), port=port), port, client, r'"GET","(.*?)"')


def nginx(runner: Runner, files: Path) -> Sample:
    port = free_port()
    client = f"wrk -t 1 -c 32 -d 2 http://127.0.0.1:{port}/index.html"
    with open_directory() as scratch:
        server = nginx_command(files, scratch, port, "master_process off; user root;")
        return served(runner.command(*server, port=port), port, client, r"Requests/sec:\s*(\S+)")


def idle(runner: Runner, files: Path) -> Sample:
    """The memory that one more sleeping sandbox takes, and its CPU time in one second."""
    count = 10
    command = runner.command("/bin/sh", "-c", "echo; exec sleep 600")
    usage.settled_cpu()
    before = usage.memory()
    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(count):
            started = stack.enter_context(background(command, cwd="/", stdout=subprocess.PIPE))
            if not (started.stdout and started.stdout.readline()):
                raise RuntimeError("the sandbox did not start")
            clients += [started.pid] if runner.is_client else []
        cpu = usage.settled_cpu()
        time.sleep(1)
        cpu = usage.settled_cpu() - cpu
        memory = usage.memory(clients) - before
    return Sample(memory / count / MIB, 1, cpu / count)


OPERATION_TARGETS = {
    "getpid": 1,
    "clock": 1.5,
    "sigmask": 1,
    "write_null": 3,
    "pread_4k": 2,
    "stat": 3,
    "open_close": 3,
    "urandom_copy": 1.25,
    "cpu": 1.03,
    "touch": 0.9,
    "mmap_munmap": 5,
    "mprotect_trap": 12,
    "signal": 4,
    "futex_pingpong": 0.35,
    "pipe_pingpong": 1.2,
    "tcp_pingpong": 1,
    "thread_spawn": 1.9,
    "fork_wait": 6,
    "fork_exec": 5,
}

PROGRAMS = {
    "python": ("/usr/bin/python3 -c 'import json,re,asyncio'", 1.5),
    "node": ("/usr/bin/node -e 0", 1.4),
    "gcc": ("/usr/bin/gcc -O2 -c {files}/opcost.c -o /dev/null", 1.25),
    "find": ("/bin/sh -c 'find /usr/include -type f | xargs cat >/dev/null'", 3),
    "shell_loop": ("/bin/sh -ec 'for i in $(seq 300); do cat /etc/passwd; done >/dev/null'", 5),
}

# Scripts of tests/bench/workloads/, and the size of each one's small input.
WORKLOADS = {"git": 300, "sqlite": 30000, "javac": 30, "tar": 1000, "pytest": 100}


def workload(name: str, size: int, runner: Runner, files: Path) -> Sample:
    script, source = files / "workloads" / name, files / f"{name}-{size}"
    if not source.exists():
        source.mkdir()
        subprocess.run([script, "prepare", str(size)], cwd=source, env=ENVIRONMENT, check=True)
    # A sandbox's scratch space is in memory, so every runner works there.
    return program(
        f"/bin/sh -ec 'cd $(mktemp -dp /dev/shm); {script} run {source}; rm -r $PWD'", runner, files
    )


WORKLOAD_CASES = [
    Case(f"{name}_{size}", "ms", partial(workload, name, size), 2)
    for name, small in WORKLOADS.items()
    for size in (small, 10 * small)
]

CASES = [
    *(Case(name, "ns", partial(operation, name), t) for name, t in OPERATION_TARGETS.items()),
    Case("true", "ms", partial(program, "/bin/true"), 10, absolute=True),
    *(Case(name, "ms", partial(program, line), t) for name, (line, t) in PROGRAMS.items()),
    *WORKLOAD_CASES,
    Case("stream", "MB/s", stream, 400, absolute=True),
    Case("redis", "req/s", redis, 0.3),
    Case("nginx", "req/s", nginx, 0.2),
    Case("idle", "MiB", idle, 4, absolute=True),
]

GROUPS = {
    "operations": list(OPERATION_TARGETS),
    "programs": ["true", *PROGRAMS],
    "workloads": [case.name for case in WORKLOAD_CASES],
    "servers": ["redis", "nginx"],
}
