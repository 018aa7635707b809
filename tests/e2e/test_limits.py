"""Each hog ends at its limit with the reason named, while a neighbour keeps working."""

import json

import pytest

from harness.puppet import puppet, write_policy

PYTHON = ["/usr/bin/python3", "-c"]
SHARED = "import mmap\nm = mmap.mmap(-1, 1 << 30)\nfor i in range(0, 1 << 30, 4096): m[i] = 1"
MEMFD = "import os\nf = os.memfd_create('x')\nfor _ in range(1024): os.write(f, bytes(1 << 20))"
MEMORY = {"memory": "64MiB"}

HOGS = {
    "fork bomb": (["bash", "-c", "f() { f | f; }; f"], {"tasks": 32}, "task limit of 32"),
    "heap": ([*PYTHON, "b'x' * (1 << 30)"], MEMORY, "memory limit of 64MiB"),
    "shared pages": ([*PYTHON, SHARED], MEMORY, "memory limit"),
    "memfd": ([*PYTHON, MEMFD], MEMORY, "memory limit"),
    "tmp filler": (["sh", "-c", "cat /dev/zero > /tmp/x"], MEMORY, "memory limit"),
    "busy loop": (["sh", "-c", "while :; do :; done"], {"cpu_time": "300ms"}, "CPU time limit"),
    "sleeper": (["sleep", "600"], {"timeout": "200ms"}, "timeout of 200ms"),
    "talker": (["yes"], {"output": "1000"}, "output limit"),
    "writer": (["sh", "-c", "yes > /tmp/x"], {"written": "1MiB"}, "write limit"),
}


def limited(daemon, work, limits, *program):
    options = ["--policy", write_policy(work, {"limits": limits}), "--report", work / "report"]
    result = daemon.run(*program, options=options)
    return result, json.loads((work / "report").read_text())


def figure(report, name):
    return int(report["usage"][name])


@pytest.mark.parametrize("hog", HOGS)
def test_hog(daemon, work, hog):
    program, limits, reason = HOGS[hog]
    with puppet(daemon, work, {}) as neighbour:
        result, report = limited(daemon, work, limits, *program)
        assert neighbour("os.system('true')") == 0
    assert result.returncode == (124 if hog == "sleeper" else 137)
    assert reason in result.stderr
    assert reason in report["message"]
    assert len(result.stdout) == (1000 if hog == "talker" else 0)


def test_the_report_counts(daemon, work):
    program = "import os\nx = b'x' * (50 << 20)\nfor i in range(7): os.mkdir(f'/tmp/{i}')"
    result, report = limited(daemon, work, {"memory": "128MiB"}, *PYTHON, program)
    assert result.returncode == 0
    assert int(report["usage"]["syscalls"]["mkdir"]) == 7
    assert 50 << 20 < figure(report, "peak_memory_bytes") < 128 << 20
    assert figure(report, "cpu_time_us") > 0


def test_a_cpu_share_is_a_ceiling(daemon, work):
    limits = {"cpus": 0.2, "cpu_time": "300ms"}
    _, report = limited(daemon, work, limits, "sh", "-c", "while :; do :; done")
    assert figure(report, "wall_time_us") > 3 * figure(report, "cpu_time_us")


def test_open_files(daemon, work):
    with puppet(daemon, work, {"limits": {"open_files": 16}}) as guest:
        assert guest("[os.dup(0) for _ in range(99)]") == "EMFILE"
        assert guest("os.fstat(15) and os.fstat(16)") == "EBADF"
        guest.set_policy({"limits": {"open_files": 32}})
        assert guest("os.dup(0)") == 16


def test_a_limit_can_be_lowered_while_it_runs(daemon, work):
    with puppet(daemon, work, {}) as guest:
        guest.set_policy({"limits": {"timeout": "1ms"}})
        assert guest.process.wait() == 124
