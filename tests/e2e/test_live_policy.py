"""Changing the policy of a running sandbox, and system call rules."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from harness.process import background
from harness.puppet import puppet, write_policy


def granting(path, access="write", **more):
    return {"filesystem": [{"path": "/data", "source": path, "access": access}], **more}


def test_revoking_cuts_open_files_and_granting_gives_the_directory_back(daemon, work):
    (work / "file").write_text("text")
    with puppet(daemon, work, granting(work)) as guest:
        guest("fd = os.open('/data/file', os.O_RDWR); d = os.open('/data', 0); os.chdir('/data')")
        guest("kept = open('/tmp/kept', 'w+'); kept.write('scratch'); kept.flush()")
        guest.set_policy({})
        for call in ["os.pread(fd, 4, 0)", "os.listdir(d)", "open('file')", "open('/data/file')"]:
            assert guest(call) in {"EACCES", "ENOENT"}, call
        assert guest("open(f'/proc/self/fd/{fd}')") in {"EACCES", "ENOENT"}
        assert guest("os.pread(kept.fileno(), 9, 0)") == b"scratch"
        guest.set_policy(granting(work))
        assert guest("open('/data/file').read() + open('file').read()") == "texttext"


def test_narrowing_cuts_only_what_it_forbids(daemon, work):
    for name in ["a", "b"]:
        (work / name).write_text(name)
    with puppet(daemon, work, granting(work)) as guest:
        guest("r, w, b = os.open('/data/a', 0), os.open('/data/a', 1), os.open('/data/b', 0)")
        policy = granting(work, "read")
        policy["filesystem"].append({"path": "/data/b", "access": "none"})
        guest.set_policy(policy)
        assert guest("os.read(r, 1)") == b"a"
        assert guest("os.write(w, b'x')") == "EACCES"
        assert guest("os.read(b, 1)") == "EACCES"
        guest.set_policy({})
        assert guest("os.pread(r, 1, 0)") == "EACCES"


@pytest.mark.rig
def test_revoking_cuts_a_mapping(daemon, work):
    (work / "file").write_text("text")
    with puppet(daemon, work, granting(work)) as guest:
        guest("with open('/data/file', 'r+') as f: m = mmap.mmap(f.fileno(), 4)")
        guest("m[0] = ord('n')")
        guest.set_policy(granting(work, "read"))
        assert guest("m[0] = ord('x')") == "gone"
        assert guest.process.wait() == 135  # SIGBUS
    assert (work / "file").read_text() == "next"


def test_revoking_cuts_a_connection(daemon, work):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = f"s = socket.create_connection(('127.0.0.1', {port}))"
        with puppet(daemon, work, {"network": {"connect": [f"127.0.0.1:{port}"]}}) as guest:
            assert guest(connect) is None
            assert guest("s.send(b'x')") == 1
            guest.set_policy({})
            assert guest("s.send(b'x')") in {"EPIPE", "ECONNRESET", "ECONNABORTED", "EACCES"}
            assert guest(connect) == "ECONNREFUSED"


def test_no_forbidden_call_succeeds_after_the_acknowledgement(daemon, work):
    data = work / "data"
    data.mkdir(mode=0o777)
    forbid = {"syscalls": [{"names": ["getppid"], "action": "errno"}]}
    with puppet(daemon, work, granting(data)) as guest:
        guest("""
libc = ctypes.CDLL(None)
acknowledged, late, rounds = False, [], [0] * 4
def attempt(n):
    while True:
        after = acknowledged
        fd = libc.open(b'/data/log', os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        worked = libc.write(fd, b'x', 1) == 1 or fd >= 0 or libc.syscall(110) >= 0
        libc.close(fd)
        if after and acknowledged and worked: late.append(n)
        rounds[n] += 1
def go_on():
    start = list(rounds)
    while any(a < b + 50 for a, b in zip(rounds, start)): time.sleep(0.001)
for n in range(4): threading.Thread(target=attempt, args=[n], daemon=True).start()
""")
        size = 0
        for _ in range(10):
            guest("go_on()")
            guest.set_policy(forbid)
            assert (data / "log").stat().st_size > size
            size = (data / "log").stat().st_size
            guest("acknowledged = True; go_on(); acknowledged = False; go_on()")
            assert (data / "log").stat().st_size == size
            guest.set_policy(granting(data))
        assert guest("late") == []


def test_an_invalid_update_changes_nothing(daemon, work):
    (work / "file").write_text("text")
    with puppet(daemon, work, granting(work)) as guest:
        bad = granting(work / "absent", syscalls=[{"names": ["getppid"], "action": "kill"}])
        assert guest.set_policy(bad, check=False).returncode != 0
        assert guest("os.getppid(), open('/data/file').read()") == (1, "text")


def test_a_link_that_the_guest_made_does_not_widen_a_later_grant(daemon, work):
    for name in ["shared", "private"]:
        (work / name).mkdir()
    (work / "private/key").write_text("secret")
    with puppet(daemon, work, granting(work / "shared")) as guest:
        assert guest("os.symlink('../private', '/data/sub')") is None
        refused = guest.set_policy(granting(work / "shared/sub"), check=False)
        assert "link" in refused.stderr + refused.stdout
        assert guest("open('/data/key').read()") == "ENOENT"


def test_a_sandbox_that_cannot_be_brought_under_a_policy_is_stopped(daemon, work):
    with puppet(daemon, work, {}) as guest:
        guest("open('/tmp/big', 'wb').write(bytes(32 << 20))")
        assert guest.set_policy({"limits": {"memory": "16MiB"}}, check=False).returncode != 0
        assert guest.process.wait() == 137


def test_call_rules(daemon, work):
    rules = [
        {"names": ["mkdir"], "action": "allow", "args": [{"index": 1, "value": 0o700}]},
        {"names": ["@create"], "action": "errno", "errno": "EDQUOT"},
        {"names": ["getpid"], "action": "errno"},
        {"names": ["sync"], "action": "log"},
        {"names": ["chroot"], "action": "kill"},
    ]
    report = work / "report"
    with puppet(daemon, work, {"syscalls": rules}, ["--report", report]) as guest:
        assert guest("os.mkdir('/tmp/a', 0o700)") is None
        assert guest("os.mkdir('/tmp/b', 0o755)") == "EDQUOT"
        assert guest("os.symlink('a', '/tmp/c')") == "EDQUOT"
        assert guest("os.getpid()") == -1
        assert guest("os.sync()") is None
        assert guest("os.chroot('/')") == "gone"
        assert guest.process.wait() == 137
    ending = json.loads(report.read_text())
    assert "killed for calling chroot (syscalls[4])" in json.dumps(ending)
    denied = {(denial["subject"], denial["rule"]) for denial in ending["denials"]}
    assert ("mkdir", "syscalls[1]") in denied
    assert "sync" not in dict(denied)


def test_a_thousand_rules(run, work):
    for n in range(1000):
        (work / str(n)).write_text(str(n))
    rules = [{"path": work / str(n), "access": "none" if n % 2 else "read"} for n in range(1000)]
    policy = write_policy(work, {"filesystem": rules})
    result = run("sh", "-c", f"cat {work}/998; ls {work} | wc -l", options=["--policy", policy])
    assert result.stdout == "998500\n"


@pytest.mark.parametrize("granted", [False, True])
def test_the_program_keeps_its_own_file(daemon, work, granted):
    program = shutil.copy("/bin/cat", work)
    options = ["--name", f"keeper-{granted}", *(["--ro", work] if granted else [])]
    command = daemon.run_command(program, options=options)
    with background(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for step in range(3):
            process.stdin.write(b"x")
            assert process.stdout.read(1) == b"x"
            if step == 1:
                os.unlink(program)
            daemon.cli("policy", "set", options[1], write_policy(work, {}), check=True)


def test_a_link_that_a_rule_crosses_stays_put(daemon, work):
    (work / "real").write_text("secret")
    (work / "link").symlink_to("real")
    policy = granting(work)
    policy["filesystem"].append({"path": "/data/link", "access": "none"})
    with puppet(daemon, work, policy) as guest:
        assert guest("os.unlink('/data/link')") == "EBUSY"
        guest.set_policy(policy)
        assert guest("open('/data/real')") == "ENOENT"


def test_kept_options_do_not_follow_a_new_link(daemon, work):
    for name in ["given", "private"]:
        (work / name).mkdir()
    (work / "private/key").write_text("secret")
    with puppet(daemon, work, {}, ["--ro", f"{work}/given:/x"]) as guest:
        update = ["policy", "set", "--keep-options", guest.name, write_policy(work, {})]
        daemon.cli(*update, check=True)
        assert guest("os.listdir('/x')") == []
        (work / "given").rmdir()
        (work / "given").symlink_to("private")
        daemon.cli(*update, check=True)
        assert guest("open('/x/key')") == "ENOENT"
