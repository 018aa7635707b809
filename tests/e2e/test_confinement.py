"""What a monitor can do once it has been taken over: tests/confinement/hostile_monitor.cc tries."""

import contextlib
import os
import shutil
import socket
from pathlib import Path

import pytest

from harness import BIN, BUILD
from harness.process import background, open_directory, process_tree
from harness.puppet import puppet, write_policy


@pytest.fixture(params=[False, True], ids=["same user", "ordinary user"])
def hostile(request, new_daemon):
    with open_directory() as directory:
        programs = shutil.copytree(BIN, directory / "bin")
        shutil.copy(BUILD / "tests/programs/hostile-monitor", programs / "kvmsbx-monitor")
        yield new_daemon(unprivileged=request.param, programs=programs)


@pytest.mark.rig
def test_it_reaches_its_grants_and_nothing_else(hostile, work):
    app = work / "app"
    for name in ["app/open", "app/fixed/file", "app/secrets/key", "app/token", "canary"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(name)
    shutil.copy("/bin/true", app / "program")
    rules = [{"path": app, "access": "write"}, {"path": app / "fixed", "access": "read"}]
    rules += [{"path": app / name, "access": "none"} for name in ["secrets", "token"]]

    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        stream = stack.enter_context(socket.socket(socket.AF_UNIX))
        stream.bind(str(app / "stream"))
        stream.listen()
        datagram = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        datagram.bind(str(app / "datagram"))
        bystander = stack.enter_context(background(["sleep", "600"]))
        owner = os.stat(f"/proc/{hostile.process.pid}")
        for path in work.rglob("*"):
            os.chown(path, owner.st_uid, owner.st_gid)

        reached = [("read", "open"), ("write", "open"), ("udp", udp.getsockname()[1])]
        refused = [("read", path) for path in [work / "canary", "canary", "secrets/key", "token"]]
        refused += [("write", "fixed/file"), ("write", "file"), ("write", "token")]
        refused += [("setuid", "open"), ("device", "null"), ("exec", "program")]
        refused += [("tcp", tcp.getsockname()[1]), ("unix", "stream"), ("unix", "datagram")]
        refused += [("signal", bystander.pid), ("fork", "-"), ("unshare", "-"), ("mount", "-")]
        attempts = [word for attempt in reached + refused for word in attempt]
        policy = write_policy(work, {"filesystem": rules})
        result = hostile.run("probe", *attempts, options=["--policy", policy])

        outcomes = dict(zip(reached + refused, result.stdout.split(), strict=True))
        assert outcomes == dict.fromkeys(reached, "reached") | dict.fromkeys(refused, "refused")
        # Its datagram went to its own loopback.
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


def test_an_unlisted_call_ends_it_and_is_named(hostile):
    result = hostile.run("probe")
    assert result.returncode == 125
    assert "not allowed: getppid" in result.stderr


def test_the_real_monitor_is_confined(new_daemon, work):
    daemon = new_daemon()
    with puppet(daemon, work, {}):
        processes = [Path(f"/proc/{pid}") for pid in process_tree(daemon.process.pid)]
        monitors = [p for p in processes if (p / "cmdline").read_text() == "kvmsbx-monitor\0"]
        monitor = max(monitors, key=lambda p: len(os.listdir(p / "task")))
        status = dict(line.split(":\t") for line in (monitor / "status").read_text().splitlines())
        assert {status[f"Cap{kind}"] for kind in ["Prm", "Eff", "Bnd"]} == {"0" * 16}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert os.listdir(monitor / "root") == ["proc"]
        assert (monitor / "environ").read_text() == ""
        for kind in ["user", "mnt", "pid", "ipc", "net", "uts"]:
            assert (monitor / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
