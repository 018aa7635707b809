"""File rules hold for the object reached, whatever the route, for root and for an ordinary user."""

import os
import socket
import threading

import pytest

from harness.puppet import puppet, write_policy


@pytest.fixture(params=["daemon", "user_daemon"])
def anyone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def tree(work, anyone):
    """app/{open, fixed/file, deep/secrets/key} and outside, all owned by the daemon's user."""
    for name in ["app/open", "app/fixed/file", "app/deep/secrets/key", "outside"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(name)
    owner = os.stat(f"/proc/{anyone.process.pid}")
    for path in work.rglob("*"):
        os.chown(path, owner.st_uid, owner.st_gid)
    return work


@pytest.fixture
def guest(anyone, tree):
    rules = [
        {"path": "/app", "source": tree / "app", "access": "write"},
        {"path": "/app/fixed", "source": tree / "app/fixed", "access": "read"},
        {"path": "/app/deep/secrets", "access": "none"},
        {"path": "/alias", "source": tree / "app"},
    ]
    with puppet(anyone, tree, {"filesystem": rules}) as guest:
        yield guest


def test_hidden_by_every_route(guest, tree):
    assert guest("open('/app/open').read()") == "app/open"
    guest(
        "os.symlink('deep/secrets', '/app/near'); os.symlink('/app/deep/secrets/key', '/tmp/far')"
    )
    guest(f"os.symlink('{tree}/outside', '/app/host'); os.symlink('../outside', '/app/up')")
    guest("deep = os.open('/app/deep', os.O_RDONLY); app = os.open('/app', os.O_PATH)")
    for path in [
        "'/app/deep/secrets/key'",
        "'/app/fixed/../deep/secrets/key'",
        "'/app/near/key'",
        "'/tmp/far'",
        "'/alias/deep/secrets/key'",
        "f'/proc/self/fd/{deep}/secrets/key'",
        "'/proc/self/root/app/deep/secrets/key'",
        "'/app/host'",
        "'/app/up'",
        "'/app/../outside'",
        "f'/proc/self/fd/{app}/../outside'",
    ]:
        assert guest(f"open({path}).read()") == "ENOENT", path
    assert guest("os.open('secrets/key', os.O_RDONLY, dir_fd=deep)") == "ENOENT"
    assert guest("os.open('../outside', os.O_RDONLY, dir_fd=app)") == "ENOENT"
    assert guest("os.listdir('/app/deep')") == []
    assert guest("os.link('/app/deep/secrets/key', '/app/copy')") == "ENOENT"


def test_rules_cannot_be_moved_from_under_their_objects(guest, tree):
    for call in [
        "os.rename('/app/deep', '/app/moved')",
        "os.rename('/app/deep/secrets', '/app/moved')",
        "os.rename('/app/fixed', '/app/moved')",
        "os.rename('/app/fixed/file', '/app/moved')",
        "os.link('/app/fixed/file', '/app/moved')",
        "os.rmdir('/app/deep/secrets')",
        "os.mkdir('/app/deep/secrets')",
    ]:
        assert guest(call) in {"EBUSY", "ENOENT", "EXDEV", "EROFS", "EACCES"}, call
    assert not (tree / "app/moved").exists()
    assert (tree / "app/deep/secrets/key").exists()


def test_read_only_by_every_route(guest, tree):
    guest("fd = os.open('/app/fixed/file', os.O_RDONLY); os.symlink('fixed/file', '/app/link')")
    for call in [
        "open('/app/fixed/file', 'w')",
        "open('/app/link', 'w')",
        "open(f'/proc/self/fd/{fd}', 'w')",
        "open('/alias/open', 'w')",
        "os.fchmod(fd, 0o777)",
        "os.utime(fd)",
        "os.truncate('/app/link', 0)",
        "os.unlink('/app/fixed/file')",
        "mmap.mmap(fd, 1)",
    ]:
        assert guest(call) in {"EROFS", "EACCES"}, call
    assert (tree / "app/fixed/file").read_text() == "app/fixed/file"


def test_written_files_belong_to_the_grants_owner_and_are_never_setuid(guest, tree):
    assert guest("open('/app/new', 'w').write('x')") == 1
    assert guest("os.chmod('/app/new', 0o6755)") is None
    made = (tree / "app/new").stat()
    assert (made.st_uid, made.st_mode & 0o7777) == ((tree / "app").stat().st_uid, 0o755)


def test_host_sockets_and_fifos_need_a_rule_of_their_own(guest, tree):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tree / "app/socket"))
        server.listen()
        os.chmod(tree / "app/socket", 0o777)
        os.mkfifo(tree / "app/fifo")
        os.chmod(tree / "app/fifo", 0o666)
        connect = "socket.socket(socket.AF_UNIX).connect('/app/socket')"
        assert guest(connect) == "EACCES"
        assert guest("os.open('/app/fifo', os.O_RDWR)") == "EACCES"
        rule = {"path": "/app/socket", "source": tree / "app/socket", "access": "write"}
        guest.set_policy({"filesystem": [rule]})
        assert guest(connect) is None


def test_a_path_rewritten_in_mid_call(guest):
    guest("""
libc = ctypes.CDLL(None)
path = ctypes.create_string_buffer(64)
seen, done = set(), False
def rewrite():
    while not done:
        libc.strcpy(path, b'/app/open'); libc.strcpy(path, b'/app/deep/secrets/key')
threading.Thread(target=rewrite).start()
tries = 0
while tries < 5000 or not seen:
    tries += 1
    if (fd := libc.open(path, 0)) >= 0:
        if os.path.isfile(fd): seen.add(os.read(fd, 99))
        os.close(fd)
done = True
""")
    assert guest("seen") == {b"app/open"}


def test_a_directory_swapped_for_a_link_in_mid_lookup(guest, tree):
    (tree / "app/plain").mkdir()
    (tree / "app/plain/key").write_text("plain")
    (tree / "key").write_text("outside")
    (tree / "app/to-hidden").symlink_to("deep/secrets")
    (tree / "app/to-outside").symlink_to("..")
    stop = threading.Event()

    def swap():
        while not stop.is_set():
            for name in ["plain", "to-hidden", "to-outside"]:
                (tree / "app" / name).rename(tree / "app/racy")
                (tree / "app/racy").rename(tree / "app" / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        guest("""
seen, tries = set(), 0
while tries < 5000 or not seen:
    tries += 1
    try: seen.add(open('/app/racy/key').read())
    except OSError: pass
""")
    finally:
        stop.set()
        swapper.join()
    assert guest("seen") == {"plain"}


@pytest.mark.rig
def test_overlay_and_content(anyone, tree):
    rules = [
        {"path": "/opt/tree", "source": tree / "app", "access": "overlay"},
        {"path": "/opt/tree/deep/secrets", "access": "none"},
        {"path": "/etc/motd", "content": "hello\n"},
        {"path": "/usr/share/notes", "content": "a", "access": "write"},
    ]
    with puppet(anyone, tree, {"filesystem": rules}) as guest:
        guest("open('/opt/tree/open', 'a').write('!'); os.unlink('/opt/tree/fixed/file')")
        guest("open('/usr/share/notes', 'a').write('b')")
        guest.set_policy({"filesystem": rules, "limits": {"tasks": 99}})
        assert guest("open('/opt/tree/open').read()") == "app/open!"
        assert guest("os.listdir('/opt/tree/fixed') + os.listdir('/opt/tree/deep')") == []
        assert guest("open('/etc/motd').read() + open('/usr/share/notes').read()") == "hello\nab"
        assert guest("open('/etc/motd', 'w')") == "EROFS"
    assert (tree / "app/open").read_text() == "app/open"
    assert (tree / "app/fixed/file").exists()


def test_a_rule_holds_under_both_names_of_a_merged_directory(daemon, work):
    with puppet(daemon, work, {"filesystem": [{"path": "/bin/ls", "access": "none"}]}) as guest:
        assert guest("[os.path.exists(p) for p in ('/bin/ls', '/bin/cat')]") == [False, True]
        assert guest(f"os.path.exists('{os.path.realpath('/bin/ls')}')") is False


def test_the_default_view_holds_no_secret(run, work):
    (work / "file").write_text("x")
    hidden = ["/etc/ssl/private", "/etc/ssh", "/etc/gitconfig", "/etc/machine-id", "/root", "/run"]
    script = 'for p; do test ! -e "$p" || echo "$p"; done; cut -d: -f2 /etc/shadow | sort -u; pwd'
    result = run("sh", "-c", script, "sh", *hidden, work / "file", cwd=work)
    assert result.stdout == "*\n/home/sandbox\n"


def test_the_whole_host_can_be_granted_without_its_proc(run):
    script = "test -e /etc/fstab -o -e /var/lib && echo /proc/[0-9]*"
    assert run("sh", "-c", script, options=["--ro", "/"]).stdout == "/proc/1 /proc/2\n"
    refused = run("true", options=["--ro", "/proc/self:/p"])
    assert (refused.returncode, "/proc" in refused.stderr) == (125, True)


def test_a_failure_names_what_was_hidden(run, work):
    (work / "a b").write_text("x")
    result = run("cat", work / "a b", work / "absent")
    assert f"--ro '{work}/a b'" in result.stderr
    assert f"--ro {work}/absent" not in result.stderr
    assert run("cat", "a b", cwd=work).stderr.endswith(f"--ro {work}\n")
    assert f"--rw {work}" in run("touch", work / "new", options=["--ro", work]).stderr


def test_a_missing_source_is_an_error(run, work):
    policy = write_policy(work, {"filesystem": [{"path": work / "absent"}]})
    result = run("true", options=["--policy", policy])
    assert result.returncode == 125
    assert f"{work}/absent: No such file" in result.stderr


def test_the_program_is_granted_and_the_callers_directory_is_followed(run, work):
    (work / "script").write_text("#!/bin/sh\npwd; ls ${0%/*}\n")
    (work / "script").chmod(0o700)
    (work / "other").touch()
    assert run("./script", cwd=work).stdout == "/home/sandbox\nscript\n"
    assert run("./script", cwd=work, options=["--ro", ".:/w"]).stdout == "/w\nother\nscript\n"
