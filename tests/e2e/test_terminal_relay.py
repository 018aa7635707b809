"""The pty that `run -t` and `exec -t` give a program."""

import contextlib

import pexpect

from harness import ENVIRONMENT, SLOWDOWN


@contextlib.contextmanager
def terminal(command):
    with pexpect.spawn(command[0], command[1:], env=ENVIRONMENT, timeout=20 * SLOWDOWN) as screen:
        yield screen


def test_it_is_stdio_and_the_controlling_terminal(run):
    script = "tty; echo out; echo error >&2; echo own >/dev/tty; ps -o tty=,stat= -p $$"
    lines = run("sh", "-c", script, options=["-t"], input=b"").stdout.split(b"\r\n")
    assert lines[:4] == [b"/dev/pts/0", b"out", b"error", b"own"]
    assert lines[4].startswith(b"pts/0") and lines[4].endswith(b"s+")


def test_all_output_arrives(run):
    result = run("seq", "200000", options=["-t"], input=b"")
    assert result.stdout == b"".join(b"%d\r\n" % number for number in range(1, 200001))


def test_the_end_of_input_is_typed(run):
    result = run("wc", "-c", options=["-t"], input=b"one\nno newline")
    assert result.stdout == b"one\r\nno newline14\r\n"


def test_more_input_than_a_pty_holds_arrives(run):
    result = run("sh", "-c", "echo [$(wc -l)]", options=["-t"], input=b"line\n" * 50000)
    assert result.stdout.endswith(b"[50000]\r\n")


def test_a_printing_orphan_does_not_keep_it_open(run):
    result = run("sh", "-c", "trap '' HUP; yes & sleep 0.1; exit 4", options=["-t"], input=b"")
    assert result.returncode == 4


def test_a_resize_reaches_the_program(daemon):
    script = "trap 'stty size; exit 0' WINCH; stty size; while :; do sleep 0.05; done"
    with terminal(daemon.run_command("sh", "-c", script, options=["-t"])) as screen:
        screen.expect("24 80")
        screen.setwinsize(31, 97)
        screen.expect("31 97")
        screen.expect(pexpect.EOF)
        assert screen.wait() == 0


def test_exec_gets_a_terminal_of_its_own(daemon):
    name = daemon.run("sleep", "60", options=["-d"], check=True).stdout.strip()
    try:
        # No shell is left by the time of the signal: one that is starting a child can miss it.
        script = """tty; exec perl -e '$| = 1; print "ready"; sleep 100'"""
        with terminal(daemon.cli_command("exec", "-t", name, "--", "sh", "-c", script)) as screen:
            screen.expect("/dev/pts/0\r\nready")
            screen.sendintr()
            screen.expect(pexpect.EOF)
            assert screen.wait() == 130
        assert daemon.cli("exec", name, "--", "pgrep", "-c", "sleep").stdout == "1\n"
    finally:
        daemon.cli("rm", "--force", name, check=True)


def test_an_ordinary_user_gets_one(user_daemon):
    result = user_daemon.run("sh", "-c", "test -O $(tty) && tty", options=["-t"], input=b"")
    assert result.stdout == b"/dev/pts/0\r\n"


def test_tmux_runs_a_window(run):
    script = """
        tmux new-session -d -x 50 -y 10 'stty size; tmux wait-for -S ready; sleep 30'
        tmux wait-for ready
        until tmux capture-pane -p | grep '10 50'; do sleep 0.05; done
    """
    assert run("sh", "-c", script, options=["-e", "SHELL=/bin/sh"]).stdout == "10 50\n"
