"""`run` as a stand-in for the program: stdio, signals, exit statuses, options and hints."""

import hashlib
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, STDOUT

import pytest

from harness import BIN, ENVIRONMENT
from harness.process import background, capture, process_tree, proportional_memory, wait_until

CLI = BIN / "kvmsbx-cli"
REPORTS_SIGNALS = """
import signal, sys
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGQUIT}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
print(int(signal.sigwait(wanted)))
sys.exit(7)
"""


def names(daemon):
    return daemon.cli("ps", "-q", check=True).stdout.split()


@pytest.mark.rig
def test_streams_and_status(run):
    result = run("sh", "-c", "cat; echo oops >&2; exit 3", input=bytes(range(256)))
    assert (result.stdout, result.stderr, result.returncode) == (bytes(range(256)), b"oops\n", 3)


def test_stdout_and_stderr_keep_their_order_in_one_pipe(run):
    result = run("sh", "-c", "for i in $(seq 200); do echo o$i; echo e$i >&2; done", stderr=STDOUT)
    assert result.stdout == "".join(f"o{i}\ne{i}\n" for i in range(1, 201))


def test_a_gibibyte_passes_unchanged_in_bounded_memory(new_daemon):
    daemon = new_daemon()
    sent, received, peak = hashlib.sha1(), hashlib.sha1(), 0

    def feed(pipe):
        noise = os.urandom(2 << 20)
        with pipe:
            for offset in range(1024):
                block = noise[offset * 997 :][: 1 << 20]
                sent.update(block)
                pipe.write(block)

    with background(daemon.run_command("cat"), stdin=PIPE, stdout=PIPE) as client:
        feeder = threading.Thread(target=feed, args=[client.stdin])
        feeder.start()
        for count in range(1024):
            received.update(client.stdout.read(1 << 20))
            if count % 100 == 50:
                pids = [client.pid, daemon.process.pid]
                peak = max(peak, sum(proportional_memory(pid, "Pss_Anon") for pid in pids))
        feeder.join()
        assert client.stdout.read() == b""
        assert client.wait() == 0
    assert received.digest() == sent.digest()
    assert peak < 64 << 20


def test_a_stalled_reader_holds_up_the_writer_and_no_one_else(daemon):
    with background(daemon.run_command("cat"), stdin=PIPE, stdout=PIPE) as client:
        os.set_blocking(client.stdin.fileno(), False)
        taken = idle_rounds = 0
        while idle_rounds < 5:
            try:
                taken += os.write(client.stdin.fileno(), bytes(1 << 20))
                idle_rounds = 0
            except BlockingIOError:
                assert daemon.run("true").returncode == 0
                idle_rounds += 1
            assert taken < 32 << 20


@pytest.mark.parametrize("feed", ["", "yes |"])
def test_a_closed_pipe_ends_the_writer(daemon, feed):
    script = f'{feed} "$@" | head -1; echo "${{PIPESTATUS[-2]}}"'
    result = capture(["bash", "-c", script, "-", *daemon.run_command("yes")], env=ENVIRONMENT)
    assert (result.stdout, result.stderr) == ("y\n141\n", "")


def test_a_program_may_outlive_its_stdout(daemon):
    program = "trap '' PIPE; while echo y 2>/dev/null; do :; done; echo survived >&2; exit 9"
    with background(daemon.run_command("sh", "-c", program), stdout=PIPE, stderr=PIPE) as client:
        client.stdout.close()
        assert (client.stderr.read(), client.wait()) == (b"survived\n", 9)


def test_unread_input_does_not_hold_up_the_end(run):
    with open("/dev/zero") as zeros:
        assert run("sh", "-c", "sleep 0.2; echo done", stdin=zeros).stdout == "done\n"
    assert run("cat", options=["-n"], input="kept").stdout == ""


def test_output_that_cannot_be_written_is_an_error(run):
    with open("/dev/full", "w") as full:
        result = run("echo", "x", stdout=full)
    assert result.returncode == 125
    assert "No space left" in result.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGQUIT"])
def test_signals_reach_the_program_past_a_full_stdin(daemon, name):
    command = daemon.run_command("python3", "-c", REPORTS_SIGNALS, options=["-q"])
    with open("/dev/zero") as zeros, background(command, stdin=zeros, stdout=PIPE) as client:
        assert client.stdout.readline() == b"ready\n"
        client.send_signal(signal.Signals[name])
        assert (int(client.stdout.read()), client.wait()) == (signal.Signals[name], 7)


@pytest.mark.parametrize("stdin", ["/dev/null", "/dev/zero"])
def test_killing_the_client_ends_its_sandbox(new_daemon, stdin):
    daemon = new_daemon("--warm", 0)
    command = daemon.run_command("sh", "-c", "trap '' TERM HUP; echo ready; sleep 1000")
    with open(stdin) as source, background(command, stdin=source, stdout=PIPE) as client:
        client.stdout.readline()
        assert len(names(daemon)) == 1
        client.kill()
    wait_until(lambda: process_tree(daemon.process.pid) == [daemon.process.pid], "its end")
    assert names(daemon) == []


def test_fifty_at_once(run):
    with ThreadPoolExecutor(50) as pool:
        results = pool.map(lambda n: run("cat", input=str(n)), range(50))
    assert [(r.stdout, r.returncode) for r in results] == [(str(n), 0) for n in range(50)]


@pytest.mark.parametrize(
    ("options", "program", "status", "said"),
    [
        ([], ["sh", "-c", "exit 255"], 255, ""),
        ([], ["sh", "-c", "kill -TERM $$"], 143, ""),
        (["--timeout", "200ms"], ["sleep", "100"], 124, "200ms"),
        ([], ["/etc/passwd"], 126, "/etc/passwd"),
        ([], ["no-such-program"], 127, "no-such-program: not found"),
        (["-d"], ["no-such-program"], 127, "no-such-program: not found"),
        (["--memory", "lots"], ["true"], 125, "--memory: 'lots'"),
        (["--timeout", "-1"], ["true"], 125, "--timeout"),
        (["--tasks", "1.5"], ["true"], 125, "--tasks: '1.5'"),
        (["--cpus", "nan"], ["true"], 125, "cpus"),
        (["--user", "bob"], ["true"], 125, "--user: 'bob'"),
        (["--connect", "example.org"], ["true"], 125, "--connect: 'example.org'"),
        (["--ro", "/usr:relative"], ["true"], 125, "absolute"),
        (["--ro", ""], ["true"], 125, "--ro"),
        (["--memroy", "1G"], ["true"], 125, "did you mean '--memory'"),
        (["--name", "../x"], ["true"], 125, "not a sandbox name"),
        (["--policy", "absent"], ["true"], 125, "no policy named 'absent'"),
        (["--policy", "absent.yaml"], ["true"], 125, "absent.yaml: No such file"),
        (["--report", "/no/such/folder"], ["echo", "ran"], 125, "/no/such/folder"),
        ([], [], 125, "no program"),
    ],
)
def test_exit_status(daemon, options, program, status, said):
    result = daemon.run(*program, options=options)
    assert (result.returncode, result.stdout) == (status, "")
    assert said in result.stderr if said else result.stderr == ""


def test_arguments_arrive_as_given(daemon):
    arguments = ["", "--", "--help", "[a,b]", "a b", "é", "\udcff", "-e"]
    expected = b"".join(os.fsencode(word) + b"\n" for word in arguments)
    assert daemon.run("printf", r"%s\n", *arguments, text=False).stdout == expected
    assert daemon.cli("run", "printf", r"%s\n", *arguments, text=False).stdout == expected


def test_environment_directory_and_user(run, work):
    (work / "a:b").mkdir()
    options = ["-e", "A=1=2", "-e", "B", "-e", "UNSET", "--user", "12:34", "--ro", "a:b"]
    options += ["--rw", ".:/data", "-w", "/data"]
    script = f"echo $A $B ${{C-no}} ${{UNSET-no}} $(id -u):$(id -g) $PWD {work}/*"
    result = run("sh", "-c", script, options=options, cwd=work, env={"B": "b", "C": "c"})
    assert result.stdout == f"1=2 b no no 12:34 /data {work}/a:b\n"


def test_a_name_is_free_again_at_once(run):
    assert [run("true", options=["--name", "again"]).returncode for _ in range(10)] == [0] * 10


def test_report(run, work):
    report = work / "report.json"
    report.write_text("x" * 100_000)
    assert run("cat", report, options=["--report", report]).returncode == 1
    found = json.loads(report.read_text())
    assert (found["reason"], found["code"]) == ("exited", 1)
    assert found["usage"]["peak_memory_bytes"] > 0
    assert found["usage"]["syscalls"]["exit_group"] == 1
    assert [(d["kind"], d["subject"]) for d in found["denials"]] == [("read", str(report))]


def test_a_report_on_stdout_follows_the_output(run, work):
    with open(work / "all", "w") as file:
        run("echo", "first", options=["--report", "/dev/stdout"], stdout=file)
    first, report = (work / "all").read_text().splitlines()
    assert (first, json.loads(report)["code"]) == ("first", 0)


def test_the_path_hint_names_a_grant_that_works(run, work):
    tools = work / "my env/bin"
    tools.mkdir(parents=True)
    (tools / "uname").write_text("#!/bin/sh\necho mine\n")
    (tools / "uname").chmod(0o755)
    env = {"PATH": f"{tools}:/usr/bin"}
    result = run("uname", env=env)
    assert result.stdout == "Linux\n"
    assert result.stderr.endswith(f"For yours: --ro '{tools.parent}' -- '{tools}/uname'\n")
    assert run(tools / "uname", options=["--ro", tools.parent], env=env).stdout == "mine\n"
    assert run("uname", options=["-q"], env=env).stderr == ""
    assert run("uname", env={"PATH": "/bin"}).stderr == ""


def test_denials_are_hinted_at_only_after_a_failure_and_stay_text(run, work):
    hidden = work / "a\x1b[2Jb"
    hidden.touch()
    failed = run("test", "-r", hidden)
    assert r"a\x1b[2Jb" in failed.stderr
    assert "\x1b" not in failed.stderr
    assert run("test", "!", "-r", hidden).stderr == ""


def test_every_command_has_help_with_examples():
    overview = capture([CLI, "--help"], check=True).stdout
    listed = overview.split("Commands:\n")[1].split("\n\n")[0].splitlines()
    assert len(listed) > 15
    for line in listed:
        command = line[:19].split()
        text = capture([CLI, *command, "--help"], check=True).stdout
        assert f"kvmsbx-cli {' '.join(command)}" in text.split("Examples:")[1]
    assert "Examples:" in subprocess.check_output([BIN / "kvmsbxd", "--help"], text=True)
    assert "did you mean 'logs'" in capture([CLI, "log"]).stderr
