"""The client on a terminal: raw mode, resizing, job control, and putting things back."""

import contextlib
import os
import pty
import shlex
import signal
import termios

import pexpect
import pytest

from harness import ENVIRONMENT, SLOWDOWN
from harness.process import background, wait_until


def spawn(command, **keywords):
    child = pexpect.spawn(
        command[0], command[1:], env=ENVIRONMENT | {"TERM": "vt100"}, encoding="utf-8", **keywords
    )
    child.timeout = 20 * SLOWDOWN
    return contextlib.closing(child)


def test_a_terminal_gets_a_pty_that_follows_its_size(daemon):
    script = "trap 'stty size' WINCH; tty; echo $TERM; stty size; while :; do :; done"
    with spawn(daemon.run_command("sh", "-c", script), dimensions=(31, 101)) as child:
        child.expect(r"/dev/pts/\d+\r\nvt100\r\n31 101\r\n")
        child.setwinsize(40, 120)
        child.expect("40 120")
        child.sendintr()
        child.expect(pexpect.EOF)
        assert child.wait() == 130


def test_keys_arrive_raw(daemon):
    script = "stty raw -echo; echo ready; head -c 4 | od -An -tx1"
    with spawn(daemon.run_command("sh", "-c", script)) as child:
        child.expect("ready")
        child.send("\x03\x1a\r\x04")
        child.expect("03 1a 0d 04")


def test_without_a_pty_ctrl_c_reaches_the_whole_job(daemon):
    # The sleeper itself says that it is ready, or the signal could come before it exists.
    sleeper = """perl -e '$| = 1; print "ready"; sleep 100'"""
    script = f"test -t 0 || echo piped; (trap 'echo child' INT; {sleeper}; :); sleep 100"
    with spawn(daemon.run_command("bash", "-c", f"trap : INT; {script}", options=["-T"])) as child:
        child.expect("piped\r\nready")
        child.sendintr()
        child.expect("child")


def test_ctrl_z_stops_a_piped_run_and_fg_resumes_it(daemon):
    command = shlex.join(daemon.run_command("sh", "-c", "echo r$((1+1)); head -1 | tr a-z A-Z"))
    with spawn(["bash", "--norc", "-i"]) as shell:
        shell.sendline(f"{command} | cat; echo status $?")
        shell.expect("r2")
        shell.sendcontrol("z")
        shell.expect("Stopped")
        shell.sendline("fg")
        shell.expect("cat")
        shell.sendline("resumed")
        shell.expect("RESUMED")


def test_a_pty_on_request(daemon):
    result = daemon.run("sh", "-c", "stty size; echo err >&2", options=["-t"], text=False)
    assert (result.stdout, result.stderr) == (b"24 80\r\nerr\r\n", b"")
    name = daemon.run("sleep", "100", options=["-d"]).stdout.strip()
    assert daemon.cli("exec", "-t", name, "--", "tty").stdout.startswith("/dev/pts/")
    daemon.cli("rm", "-f", name, check=True)


@pytest.mark.parametrize("end", ["exit", "SIGTERM", "SIGSEGV", "SIGKILL", "job", "daemon"])
def test_the_terminal_is_restored(new_daemon, end):
    daemon = new_daemon()
    master, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    command = daemon.run_command("head", "-1")
    with background(command, stdin=terminal, stdout=terminal, stderr=terminal) as client:
        wait_until(lambda: termios.tcgetattr(terminal) != before, "raw mode")
        if end == "exit":
            os.write(master, b"line\r")
        elif end == "job":
            os.killpg(client.pid, signal.SIGKILL)
        elif end == "daemon":
            daemon.process.kill()
        else:
            client.send_signal(signal.Signals[end])
        client.wait()
    wait_until(lambda: termios.tcgetattr(terminal) == before, "the old settings")
    os.close(master)
    os.close(terminal)
