"""Many threads, much memory and many processes, with the sandbox watched from outside."""

import os
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import BUILD
from harness.process import background, process_tree, proportional_memory

PROGRAMS = BUILD / "tests/programs"
MIB = 1 << 20

pytestmark = pytest.mark.timeout(300)


def memory_of(pid):
    """Its mapped memory, or its anonymous memory and its memfds if those are more."""
    files = {}
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        if os.readlink(fd).startswith("/memfd:"):
            files[fd.stat().st_ino] = fd.stat().st_blocks * 512
    anonymous = proportional_memory(pid, "Pss_Anon")
    return max(proportional_memory(pid), anonymous + sum(files.values()))


def monitor_of(daemon):
    """The busiest process that holds a VM."""

    def has_vm(pid):
        return any("kvm-vm" in os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())

    return max(filter(has_vm, process_tree(daemon.process.pid)), key=proportional_memory)


def checkpoints(daemon, *program, options=()):
    """Yields each line that the program prints, then lets it go on."""
    command = daemon.run_command(*program, options=options)
    with background(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as client:
        for line in client.stdout:
            yield line.strip()
            client.stdin.write("\n")
        assert client.wait() == 0


def test_5000_threads_alive_at_once(same):
    assert same(PROGRAMS / "hold_threads", 5000).stdout == "5000 joined\n"


def test_fork_shares_a_gibibyte_of_dirty_memory(new_daemon):
    daemon = new_daemon()
    points = checkpoints(daemon, PROGRAMS / "fork_dirty", 1024, options=["--memory", "4GiB"])
    used = {point: memory_of(monitor_of(daemon)) for point in points}
    assert used["dirty"] >= 1024 * MIB
    assert used["forked"] < 1.25 * used["dirty"]


def test_10000_rounds_of_fork_and_exec_leave_no_growth(new_daemon):
    script = """
        for rounds in 500 10000; do
          i=0
          while [ $i -lt $rounds ]; do (exec /bin/true) || exit; i=$((i + 1)); done
          echo $rounds; read go
        done
    """
    daemon = new_daemon()

    def footprint():
        monitor = monitor_of(daemon)
        proc = Path(f"/proc/{monitor}")
        return {
            "fds": len(os.listdir(proc / "fd")),
            "threads": len(os.listdir(proc / "task")),
            "mappings": (proc / "maps").read_text().count("\n"),
            "memory": memory_of(monitor),
            # Memory slots cover address space, so new slots show here.
            "address space": int((proc / "statm").read_text().split()[0]) * 4096,
        }

    before, after = (footprint() for _ in checkpoints(daemon, "sh", "-c", script))
    # Pools may hold a few more entries; a leak in one round of a hundred is far above these.
    slack = {"fds": 8, "threads": 4, "mappings": 50, "memory": 4 * MIB, "address space": 256 * MIB}
    assert {
        key: (before[key], after[key]) for key in slack if after[key] > before[key] + slack[key]
    } == {}
