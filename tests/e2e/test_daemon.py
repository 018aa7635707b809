"""kvmsbxd as a process: the private one, its socket, its end, and `doctor`."""

import contextlib
import grp
import json
import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import BIN, ENVIRONMENT
from harness.process import accepts, background, capture, process_tree, stat_fields, wait_until

CLI = BIN / "kvmsbx-cli"


def listener_pid(path):
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(path))
        return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return stat_fields(pid)[0] != "Z"
    return False


@pytest.fixture
def own(work):
    """The environment of a user whose own socket and state are in `work`."""
    yield ENVIRONMENT | {"XDG_RUNTIME_DIR": str(work), "HOME": str(work)}
    if accepts(work / "kvmsbx/socket"):
        pid = listener_pid(work / "kvmsbx/socket")
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not alive(pid), "the private daemon's end")


def test_fifty_clients_race_to_start_one_daemon(own, work):
    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(lambda n: capture([CLI, "run", "echo", n], env=own), range(50)))
    assert [(r.stdout, r.stderr) for r in results] == [(f"{n}\n", "") for n in range(50)]
    assert capture([CLI, "events", "--no-follow"], env=own).stdout.count("started") == 50
    assert (work / "kvmsbx").stat().st_mode & 0o777 == 0o700
    assert (work / "kvmsbx/socket").stat().st_mode & 0o777 == 0o600


def test_the_private_daemon_leaves_only_when_idle(own, work):
    own["KVMSBX_IDLE_EXIT"] = "200ms"
    capture([CLI, "run", "-d", "--name", "kept", "echo", "hello"], env=own, check=True)
    tree = process_tree(listener_pid(work / "kvmsbx/socket"))
    capture(["sleep", "1"])
    assert capture([CLI, "logs", "kept"], env=own).stdout == "hello\n"
    capture([CLI, "rm", "kept"], env=own, check=True)
    wait_until(lambda: not any(map(alive, tree)), "the daemon and its children to leave")
    assert sorted(path.name for path in (work / "kvmsbx").rglob("*")) == ["log", "supervisors"]


def test_clients_that_meet_a_leaving_daemon_are_served(own):
    own["KVMSBX_IDLE_EXIT"] = "50ms"
    for pause in range(40, 300, 12):
        assert capture([CLI, "run", "true"], env=own).stderr == ""
        capture(["sleep", f"{pause / 1000}"])


def test_a_dead_daemons_socket_is_replaced_and_detached_sandboxes_are_kept(own, work):
    for command in [
        "run -d --name kept --timeout 1h sleep 1000",
        "policy push --name p /dev/stdin",
        "policy set kept p",
    ]:
        capture([CLI, *command.split()], env=own, input="{}", check=True)
    pid = listener_pid(work / "kvmsbx/socket")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not accepts(work / "kvmsbx/socket"), "its death")
    assert capture([CLI, "exec", "kept", "echo", "here"], env=own).stdout == "here\n"
    kept = json.loads(capture([CLI, "inspect", "--json", "kept"], env=own).stdout)
    assert (kept["policy_name"], kept["policy"]["limits"]) == ("p", {"timeout": "1h"})


def test_a_runtime_directory_that_others_can_use_is_refused(own, work):
    (work / "kvmsbx").mkdir()
    (work / "kvmsbx").chmod(0o777)
    result = capture([CLI, "ps"], env=own)
    assert (result.returncode, "yours alone" in result.stderr) == (125, True)


def test_no_daemon_is_started_for_a_named_address(own, work):
    result = capture([CLI, "ps"], env=own | {"KVMSBX_ADDRESS": f"unix:{work}/absent"})
    assert (result.returncode, f"no daemon answers at {work}/absent" in result.stderr) == (
        125,
        True,
    )
    assert os.listdir(work) == []


def test_a_group_can_be_given_the_socket(new_daemon):
    status = new_daemon("--group", grp.getgrgid(os.getgid()).gr_name).socket.stat()
    assert (status.st_mode & 0o777, status.st_gid) == (0o660, os.getgid())


def test_it_takes_over_nothing_that_is_in_use(daemon, work):
    (work / "file").write_text("kept")
    for address, state, said in [
        (daemon.address, work, "listens at"),
        (f"unix:{work}/file", work, "is not a socket"),
        (f"unix:{work}/socket", daemon.directory / "state", "another kvmsbxd"),
        ("127.0.0.1:1", work, "TCP needs mutual TLS"),
    ]:
        result = capture([BIN / "kvmsbxd", "--listen", address, "--state-dir", state])
        assert (result.returncode != 0, said in result.stderr) == (True, True), result.stderr
    assert (work / "file").read_text() == "kept"
    assert daemon.run("true").returncode == 0


def test_shutdown_ends_everything_and_tells_clients(new_daemon):
    daemon = new_daemon()
    daemon.run("sleep", "1000", options=["-d"], check=True)
    command = daemon.run_command("sh", "-c", "echo ready; sleep 1000")
    with background(command, stdout=PIPE) as client:
        client.stdout.readline()
        tree = process_tree(daemon.process.pid)
        daemon.process.terminate()
        assert (client.wait(), daemon.process.wait()) == (137, 0)
    assert not any(map(alive, tree))
    assert not daemon.socket.exists()
    assert os.listdir(daemon.directory / "state/supervisors") == []


def test_it_keeps_a_few_warm_and_outlives_their_death(new_daemon):
    daemon = new_daemon("--warm", 2)
    wait_until(lambda: len(process_tree(daemon.process.pid)) == 5, "two warm pairs")
    tree = process_tree(daemon.process.pid)[1:]
    for pid in tree:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in tree[:2]), "their death")
    assert [daemon.run("true").stderr for _ in range(3)] == [""] * 3


def test_runs_leave_no_descriptor_thread_or_process(new_daemon):
    daemon = new_daemon("--warm", 0)
    proc = Path(f"/proc/{daemon.process.pid}")

    def held():
        return len(os.listdir(proc / "fd")) + len(os.listdir(proc / "task"))

    daemon.run("true")
    before = held()
    for _ in range(20):
        daemon.run("cat", input="x", check=True)
        daemon.run("true", options=["--ro", "/absent"])
        daemon.cli("rm", "-f", daemon.run("true", options=["-d"]).stdout.strip(), check=True)
    wait_until(lambda: held() <= before + 2, "descriptors and threads to go")
    wait_until(lambda: len(process_tree(daemon.process.pid)) == 1, "processes to go")


def test_an_ordinary_user(user_daemon):
    assert user_daemon.run("cat", input="mine").stdout == "mine"
    assert user_daemon.cli("doctor").returncode == 0


def test_doctor_finds_all_well(own):
    findings = json.loads(capture([CLI, "doctor", "--json"], env=own, check=True).stdout)
    assert {"kvm", "namespaces", "daemon", "sandbox"} <= {f["check"] for f in findings if f["ok"]}


def test_without_kvm_run_and_doctor_say_how_to_get_it(own):
    hide = "mount -t tmpfs none /mnt; touch /mnt/null; mount --bind /dev/null /mnt/null; "
    hide += 'mount --rbind /mnt /dev; exec "$@"'
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    without = ["unshare", *user, "--mount", "sh", "-ec", hide, "-", CLI]
    doctor = capture([*without, "doctor"], env=own)
    assert doctor.returncode == 1
    assert "FAIL  kvm" in doctor.stdout
    assert "modprobe" in doctor.stdout
    run = capture([*without, "run", "true"], env=own)
    assert run.returncode == 125
    assert "/dev/kvm" in run.stderr
    assert "kvm_intel" in run.stderr
