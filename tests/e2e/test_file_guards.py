"""Rules on files hold whatever the route, and follow a change of policy.

Every file here is made by the test. The guest is Python, driven one expression at a time.
"""

import contextlib
import fcntl
import json
import os
import socket
import stat
import subprocess
import threading
import uuid

import pytest

from harness.process import background

GUEST = """
import ctypes, errno, fcntl, mmap, os, socket, sys
def read(path, dir_fd=None):
    with open(os.open(path, os.O_RDONLY, dir_fd=dir_fd)) as file:
        return file.read()
def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)
libc = ctypes.CDLL(None)
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
"""


class Guest:
    def __init__(self, daemon, process, name, policy):
        self.daemon, self.process, self.name, self.policy = daemon, process, name, policy

    def __call__(self, expression):
        """The value's repr, or the name of the errno."""
        print(expression, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def set_rules(self, *rules):
        self.policy.write_text(json.dumps({"filesystem": rules}))
        self.daemon.cli("policy", "set", self.name, self.policy, check=True)


def rule(path, access, source=None):
    return {"path": str(path), "access": access} | ({"source": str(source)} if source else {})


@pytest.fixture
def tree(work):
    for name in ["rw/deep/secret/key", "rw/other/file", "ro/file", "outside/key"]:
        (work / name).parent.mkdir(parents=True)
        (work / name).write_text("secret" if name.endswith("key") else "plain")
    return work


@pytest.fixture
def start(daemon, tree):
    with contextlib.ExitStack() as stack:

        def launch(*rules, options=(), limits=None):
            name, policy = uuid.uuid4().hex, tree / "policy.json"
            policy.write_text(json.dumps({"filesystem": rules, "limits": limits or {}}))
            options = ["--name", name, "--policy", policy, *options]
            command = daemon.run_command("python3", "-c", GUEST, options=options)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            guest = Guest(daemon, stack.enter_context(background(command, **pipes)), name, policy)
            assert guest(f"os.chdir('{tree}/rw')") == "None"
            return guest

        yield launch


@pytest.fixture
def rules(tree):
    return [
        rule(tree / "rw", "write"),
        rule(tree / "rw/deep/secret", "none"),
        rule(tree / "ro", "read"),
    ]


@pytest.fixture
def guest(start, rules):
    return start(*rules)


def test_no_path_reaches_what_is_hidden(guest, tree):
    links = {
        "near": "deep/secret",
        "far": tree / "outside",
        "up": "../outside",
        "other/d": "../deep",
    }
    for name, target in links.items():
        (tree / "rw" / name).symlink_to(target)
    guest("(other := os.open('other', os.O_PATH), deep := os.open('other/d', os.O_RDONLY))")
    other, deep = guest("other"), guest("deep")
    assert guest("read('other/d/../other/file')") == "'plain'"
    for path in [
        "deep/secret/key",
        "deep/./secret/key",
        "deep//secret/key",
        "other/../deep/secret/key",
        "other/d/secret/key",
        "near/key",
        "far/key",
        "up/key",
        "../outside/key",
        "../" * 20 + f"{tree}/outside/key",
        "/proc/self/cwd/../outside/key",
        f"/proc/self/root{tree}/outside/key",
        f"/proc/self/fd/{other}/../deep/secret/key",
        f"/proc/self/fd/{other}/../../outside/key",
        f"/proc/self/fd/{deep}/secret/key",
    ]:
        assert guest(f"read('{path}')") == "ENOENT", path
        assert guest(f"os.stat('{path}')") == "ENOENT", path
        assert guest(f"os.link('{path}', 'copy')") == "ENOENT", path
    assert guest("read('../deep/secret/key', other)") == "ENOENT"
    assert guest("os.stat('secret', dir_fd=os.open('../deep', 0, dir_fd=other))") == "ENOENT"
    assert guest("os.listdir(deep)") == "[]"
    assert guest("sorted(os.listdir('..'))") == "['ro', 'rw']"


def test_what_is_hidden_cannot_be_moved_or_replaced(guest, tree):
    assert guest("os.rename('deep', 'shallow')") == "EBUSY"
    assert guest("os.rename('deep/secret', 'shown')") == "ENOENT"
    assert guest("os.rename('other', 'deep/secret')") == "EACCES"
    assert guest("write('deep/secret')") == "EACCES"
    assert guest("os.rmdir('deep/secret')") == "ENOENT"
    assert (tree / "rw/deep/secret/key").read_text() == "secret"


def test_no_route_writes_a_read_only_grant(guest, tree):
    before = (tree / "ro/file").stat()
    fd = guest("os.open('../ro/file', os.O_RDONLY)")
    guest("os.symlink('../ro/file', 'link')")
    for attempt in [
        "write('link')",
        "write('../ro/new')",
        f"write('/proc/self/fd/{fd}')",
        f"os.open('/proc/self/fd/{fd}', os.O_TRUNC)",
        "os.truncate('link', 0)",
        "os.unlink('../ro/file')",
        "os.open('../ro', os.O_TMPFILE | os.O_WRONLY)",
        f"os.fchmod({fd}, 0o777)",
        f"os.utime({fd})",
        f"os.setxattr({fd}, 'user.a', b'')",
    ]:
        assert guest(attempt) == "EROFS", attempt
    assert guest("os.unlink('../ro/missing')") == "ENOENT"
    assert guest("os.link('../ro/file', 'hard')") == "EXDEV"
    assert guest("os.rename('../ro/file', 'moved')") == "EXDEV"
    assert guest(f"mmap.mmap({fd}, 5)") == "EACCES"
    assert (tree / "ro/file").stat().st_ctime_ns == before.st_ctime_ns


def test_host_fifos_and_sockets_need_a_rule(start, rules, tree):
    os.mkfifo(tree / "rw/fifo")
    with socket.socket(socket.AF_UNIX) as server, open(tree / "rw/fifo", "r+b", 0) as fifo:
        server.bind(str(tree / "rw/socket"))
        server.listen()
        guest = start(*rules)
        assert guest("read('fifo')") == guest("write('fifo')") == "EACCES"
        assert guest("socket.socket(socket.AF_UNIX).connect('socket')") == "EACCES"
        assert guest("(os.mkfifo('own'), os.open('own', os.O_RDWR) > 0)") == "(None, True)"
        guest.set_rules(*rules, rule(tree / "rw/fifo", "write"))
        assert guest("write('fifo', 'hello')") == "None"
        assert fifo.read(5) == b"hello"
        guest("(writer := os.open('fifo', os.O_WRONLY))")
        guest.set_rules(*rules, rule(tree / "rw/fifo", "read"), rule(tree / "rw/socket", "read"))
        assert guest("os.write(writer, b'x')") == "EACCES"
        assert guest("write('fifo')") == "EROFS"
        assert guest("socket.socket(socket.AF_UNIX).connect('socket')") == "EROFS"


def test_a_refused_open_leaves_a_waiting_host_writer_alone(guest, tree):
    os.mkfifo(tree / "rw/fifo")
    with background(["sh", "-c", "echo kept > fifo"], cwd=tree / "rw") as writer:
        assert {guest("read('fifo')") for _ in range(200)} == {"EACCES"}
        assert writer.poll() is None
        assert (tree / "rw/fifo").read_text() == "kept\n"


def test_inotify_is_silent_on_hidden_names(guest, tree):
    guest("libc.inotify_add_watch(watch := libc.inotify_init(), b'deep', 0x104)")
    (tree / "rw/deep/secret").chmod(0o700)
    (tree / "rw/deep/shown").touch()
    assert guest("(b'secret' in (got := os.read(watch, 999)), b'shown' in got)") == "(False, True)"


def test_root_is_a_fake_that_never_reaches_the_host(start, rules, tree):
    guest = start(*rules, options=["--user", "0"])
    guest("(write('program'), os.chown('program', 12, 34), os.chmod('program', 0o6755))")
    guest("os.mknod('device', 0o20600, os.makedev(1, 3))")
    assert guest("os.stat('program')[:6:4] + (os.stat('program').st_gid,)") == str(
        (0o106755, 12, 34)
    )
    assert guest("(os.stat('device').st_mode, os.stat('device').st_rdev)") == str((0o20600, 259))
    assert guest("read('device')") == "EACCES"
    host = (tree / "rw/program").stat()
    assert (host.st_mode, host.st_uid) == (0o100755, os.getuid())
    assert stat.S_ISREG((tree / "rw/device").stat().st_mode)

    guest("(os.mkdir('closed', 0), write('closed/file'), os.chmod('closed/file', 0))")
    assert guest("(read('closed/file'), os.stat('closed').st_mode)") == str(("x", 0o40000))
    guest("(os.mkdir('shared'), os.chmod('shared', 0o1777), write('shared/roots'))")
    guest("(os.setgid(34), os.setuid(12))")
    assert guest("os.stat('closed/file')") == guest("write('new')") == "EACCES"
    assert guest("write('shared/roots')") == "EACCES"
    assert guest("os.unlink('shared/roots')") == guest("os.chown('program', 0, 0)") == "EPERM"
    assert guest("(write('shared/mine'), os.stat('shared/mine').st_uid)") == "(None, 12)"


def test_chroot_holds_links_and_dots(start, rules):
    guest = start(*rules, options=["--user", "0"])
    guest("(os.symlink('/file', 'other/link'), os.chroot('other'), os.chdir('/'))")
    assert guest("(read('../../link'), os.getcwd())") == "('plain', '/')"
    assert guest("os.stat('/usr')") == "ENOENT"


def test_a_directory_swapped_for_a_link_in_mid_lookup(guest, tree):
    (tree / "rw/real").mkdir()
    (tree / "rw/real/key").write_text("plain")
    (tree / "rw/link").symlink_to(tree / "outside")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ["real", "link"]:
                (tree / "rw" / name).rename(tree / "rw/door")
                os.sched_yield()
                (tree / "rw/door").rename(tree / "rw" / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        calls = ["read('door/key')", "os.stat('other/../door/key').st_size"] * 1000
        seen = set(map(guest, calls))
    finally:
        done.set()
        swapper.join()
    assert seen & {"'plain'", "5"} and seen <= {"'plain'", "5", "ENOENT", "ELOOP"}


def test_a_path_rewritten_in_mid_call(guest):
    guest("(path := ctypes.create_string_buffer(64), buffer := ctypes.create_string_buffer(9))")
    flip = "libc.strcpy(path, (b'other/file', b'deep/secret/key')[i % 2])"
    forever = f"lambda: all({flip} or 1 for i in range(10**9))"
    guest(f"__import__('_thread').start_new_thread({forever}, ())")
    attempt = "(libc.read(fd := libc.open(path, 0), buffer, 8), libc.close(fd))[0]"
    assert guest(f"sorted({{{attempt} for _ in range(3000)}})") == "[-1, 5]"


def test_revoking_cuts_what_is_open_and_granting_restores_directories(guest, rules, tree):
    guest("(fd := os.open('other/file', os.O_RDWR), other := os.open('other', 0))")
    guest("(kept := os.open('../ro/file', 0), watch := libc.inotify_init1(os.O_NONBLOCK))")
    guest("libc.inotify_add_watch(watch, b'other', 0x100)")
    guest("(pair := socket.socketpair())")
    guest("socket.send_fds(pair[0], [b'x'], [os.open('other/file', 0)])")
    guest.set_rules(rules[2])
    (tree / "rw/other/later").touch()
    for attempt in [
        "os.read(fd, 1)",
        "os.write(fd, b'x')",
        "read(f'/proc/self/fd/{fd}')",
        "read('other/file')",
        "read('file', other)",
        "os.listdir(other)",
        "os.read(socket.recv_fds(pair[1], 1, 1)[1][0], 1)",
    ]:
        assert guest(attempt) == "EACCES", attempt
    assert guest("b'later' in os.read(watch, 999)") == "False"
    assert guest("os.read(kept, 5)") == "b'plain'"
    guest.set_rules(*rules)
    assert guest("(read('other/file'), read('file', other))") == "('plain', 'plain')"
    assert guest("os.read(fd, 1)") == "EACCES"


def test_a_narrower_rule_applies_to_what_is_open(guest, rules, tree):
    guest("(reader := os.open('other/file', 0), writer := os.open('other/file', os.O_WRONLY))")
    guest("(other := os.open('other', 0), os.read(reader, 2))")
    guest.set_rules(*rules, rule(tree / "rw/other", "read"))
    assert guest("os.write(writer, b'x')") == "EACCES"
    assert guest("os.read(reader, 9)") == "b'ain'"
    assert guest("write(f'/proc/self/fd/{reader}')") == guest("os.fchmod(reader, 0)") == "EROFS"
    assert guest("os.mkdir('new', dir_fd=other)") == "EROFS"
    guest.set_rules(*rules, rule(tree / "rw/other/file", "none"))
    assert guest("os.read(reader, 1)") == "EACCES"
    assert guest("read('file', other)") == "ENOENT"


def test_revoking_cuts_mappings(guest, rules):
    assert guest("(pages := mmap.mmap(os.open('other/file', os.O_RDWR), 5))[:]") == "b'plain'"
    guest.set_rules(rules[2])
    assert guest("pages[:]") == ""
    assert guest.process.wait() == 128 + 7


def test_locks_are_shared_with_the_host(guest, tree):
    guest("(fd := os.open('other/file', os.O_RDWR))")
    with open(tree / "rw/other/file", "r+") as host:
        fcntl.lockf(host, fcntl.LOCK_EX, 1, 0)
        assert guest("fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 0)") == "EAGAIN"
        guest("(fcntl.lockf(fd, fcntl.LOCK_EX, 1, 1), fcntl.flock(fd, fcntl.LOCK_EX))")
        with pytest.raises(BlockingIOError):
            fcntl.lockf(host, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1)
        with pytest.raises(BlockingIOError):
            fcntl.flock(host, fcntl.LOCK_EX | fcntl.LOCK_NB)
        guest("os.close(fd)")
        fcntl.lockf(host, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1)


@pytest.mark.parametrize(
    "writing",
    [
        "os.write(fd, bytes(50000))",
        "os.sendfile(fd, os.open(sys.executable, 0), 0, 50000)",
        "os.posix_fallocate(fd, os.fstat(fd).st_size, 50000)",
    ],
)
def test_the_limit_on_bytes_written(start, rules, tree, writing):
    guest = start(*rules, limits={"written": "128KiB"})
    guest("(fd := os.open('big', os.O_WRONLY | os.O_CREAT))")
    assert guest(f"[{writing} for _ in range(9)]") in ("EDQUOT", "")
    assert 100000 <= (tree / "rw/big").stat().st_size <= 128 * 1024
