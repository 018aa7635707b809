"""Detached sandboxes: ps, logs, wait, kill, rm, exec, cp and events."""

import json
import os
import signal
from subprocess import PIPE

import pytest

from harness.process import background, capture, wait_until


@pytest.fixture
def start(daemon):
    """Starts a detached sandbox, and returns its name."""
    started = []

    def detached(script="sleep 1000", *options):
        result = daemon.run("sh", "-c", script, options=["-d", *options], check=True)
        started.append(result.stdout.strip())
        return started[-1]

    yield detached
    daemon.cli("rm", "-f", *started)


def listed(daemon, name):
    return [s for s in json.loads(daemon.cli("ps", "--json").stdout) if s["name"] == name]


def test_life_cycle(daemon, start):
    name = start("echo out; echo err >&2; trap 'exit 5' TERM; echo ready; sleep 1000 & wait")
    wait_until(lambda: "ready" in daemon.cli("logs", name).stdout, "its output")
    [sandbox] = listed(daemon, name)
    assert (sandbox["state"], sandbox["command"][0]) == ("running", "sh")
    assert "already" in daemon.run("true", options=["--name", name]).stderr
    assert "is running" in daemon.cli("rm", name).stderr

    daemon.cli("kill", "-s", "sigterm", name, check=True)
    waited = daemon.cli("wait", name)
    assert (waited.returncode, waited.stdout) == (5, "5\n")
    assert json.loads(daemon.cli("wait", "--json", name).stdout)["reason"] == "exited"
    logs = daemon.cli("logs", name)
    assert (logs.stdout, logs.stderr) == ("out\nready\n", "err\n")
    assert "exited 5" in daemon.cli("ps").stdout
    daemon.cli("rm", name, check=True)
    assert listed(daemon, name) == []


def test_kill_has_ended_it_when_it_returns(daemon, start):
    names = [start(), start()]
    result = daemon.cli("kill", names[0], "absent", names[1])
    assert (result.returncode, result.stderr.count("absent")) == (125, 1)
    assert [listed(daemon, name)[0]["exit"]["code"] for name in names] == [137, 137]
    daemon.cli("rm", *names, check=True)


@pytest.mark.parametrize("command", ["logs", "wait", "kill", "rm", "inspect"])
def test_an_unknown_sandbox(daemon, command):
    result = daemon.cli(command, "absent")
    assert (result.returncode, result.stdout) == (125, "")
    assert "'absent' is not the name of a sandbox" in result.stderr


def test_logs_follow_to_the_end_and_say_what_is_gone(daemon, start):
    assert daemon.cli("logs", "-f", start("echo a; sleep 0.3; echo b")).stdout == "a\nb\n"
    name = start("head -c 20000000 /dev/zero; echo end")
    daemon.cli("wait", name)
    logs = daemon.cli("logs", name)
    assert logs.stdout.endswith("\0end\n")
    assert 4 << 20 < len(logs.stdout) < 9 << 20
    assert "no longer holds" in logs.stderr


def test_a_command_stays_text_in_the_table(daemon, start):
    start("sleep 1000 # \x1b[2J\nforged")
    table = daemon.cli("ps").stdout
    assert r"\x1b[2J\nforged" in table
    assert "\x1b" not in table


def test_an_attached_sandbox_can_be_awaited_and_killed(daemon):
    command = daemon.run_command("sh", "-c", "echo ready; sleep 1000", options=["--name", "near"])
    with background(command, stdout=PIPE) as client:
        client.stdout.readline()
        assert "has no log" in daemon.cli("logs", "near").stderr
        daemon.cli("kill", "near", check=True)
        assert client.wait() == 137


def test_exec_shares_the_sandbox(daemon, start):
    name = start("sleep 1000", "-e", "A=first", "--user", "7")
    daemon.cli("exec", name, "--", "sh", "-c", "cat > /tmp/note", input="shared", check=True)
    script = "cat note; echo $A $B $(id -u) >&2; exit 4"
    result = daemon.cli("exec", name, "-w", "/tmp", "-e", "B=2", "--", "sh", "-c", script)
    assert (result.stdout, result.stderr, result.returncode) == ("shared", "first 2 7\n", 4)
    assert daemon.cli("exec", "--user", 0, name, "id", "-u").stdout == "0\n"
    assert daemon.cli("exec", name, "--", "absent").returncode == 127
    daemon.cli("kill", name)
    assert "not running" in daemon.cli("exec", name, "--", "true").stderr


def test_an_exec_has_its_own_timeout_and_kill(daemon, start):
    name = start()

    def sleepers():
        return daemon.cli("exec", name, "--", "pgrep", "-cfx", "sleep 77").stdout

    script = "sleep 77 & echo ready; sleep 77"
    assert daemon.cli("exec", name, "--timeout", "0.3", "--", "sh", "-c", script).returncode == 124
    wait_until(lambda: sleepers() == "0\n", "the timeout")
    command = daemon.cli_command("exec", name, "--", "sh", "-c", script)
    with background(command, stdout=PIPE) as client:
        wait_until(lambda: sleepers() == "2\n", "the exec")
        client.kill()
    wait_until(lambda: sleepers() == "0\n", "the kill")
    command = daemon.cli_command("exec", name, "--", "sh", "-c", "echo ready; exec sleep 77")
    with background(command, stdout=PIPE) as client:
        client.stdout.readline()
        client.send_signal(signal.SIGTERM)
        assert client.wait() == 143
    assert listed(daemon, name)[0]["state"] == "running"


@pytest.mark.parametrize("child", ["sleep 1000", "yes >&2"])
def test_an_exec_ends_though_its_child_holds_the_pipes(daemon, start, child):
    result = daemon.cli("exec", start(), "--", "sh", "-c", f"setsid {child} & echo started")
    assert (result.stdout, result.returncode) == ("started\n", 0)


def test_a_tree_goes_in_and_comes_out_after_the_end(daemon, start, work):
    tree = work / "tree"
    (tree / "deep/empty").mkdir(parents=True)
    (tree / "deep/big").write_bytes(os.urandom(5_000_001))
    (tree / "nothing").touch()
    (tree / "odd \udcff\nname").write_text("odd")
    (tree / "tool").write_text("#!/bin/sh\necho ran\n")
    (tree / "tool").chmod(0o755)
    os.utime(tree / "tool", (1e9, 1e9))
    (tree / "deep/link").symlink_to("../tool")
    name = start()
    daemon.cli("cp", tree, f"{name}:/tmp", check=True)
    assert daemon.cli("exec", name, "--", "/tmp/tree/deep/link").stdout == "ran\n"
    daemon.cli("kill", name)
    daemon.cli("cp", f"{name}:/tmp/tree", work / "back", check=True)
    capture(["diff", "-r", "--no-dereference", tree, work / "back"], check=True)
    status = (work / "back/tool").stat()
    assert (status.st_mode & 0o700, status.st_mtime) == (0o700, 1e9)


def test_copies_go_where_cp_would_put_them(daemon, start, work):
    name = start()
    (work / "in").mkdir()
    (work / "in/f").write_text("f")
    (work / "out").mkdir()
    for source, target in [("in/.", "/tmp"), ("in/f", "/tmp/g"), ("in/", "/tmp/d"), ("in/f", "")]:
        daemon.cli("cp", source, f"{name}:{target}", cwd=work, check=True)
    daemon.cli("cp", "/dev/stdin", f"{name}:/tmp/piped", input="piped", check=True)
    for source in ["/tmp/.", "/tmp/d", "f"]:
        daemon.cli("cp", f"{name}:{source}", "out", cwd=work, check=True)
    found = sorted(str(path.relative_to(work / "out")) for path in (work / "out").rglob("*"))
    assert found == ["d", "d/f", "f", "g", "piped"]
    assert daemon.cli("cp", f"{name}:/tmp/piped", "/dev/stdout").stdout == "piped"


def test_copies_obey_the_policy_and_lose_nothing(daemon, start, work):
    name = start()
    (work / "mine").write_bytes(b"kept" * 3_000_000)
    for source, target, said in [
        (work / "mine", f"{name}:/usr/mine", "Read-only"),
        (f"{name}:{work}/mine", work / "mine", "No such file"),
        (work / "absent", f"{name}:/tmp", "No such file"),
        (work / "mine", "absent:/tmp", "not the name of a sandbox"),
        (work / "mine", work / "other", "SANDBOX:PATH"),
    ]:
        result = daemon.cli("cp", source, target)
        assert (result.returncode, said in result.stderr) == (125, True), result.stderr
    result = daemon.cli("cp", "--max-size", "300K", f"{name}:/bin/bash", work / "mine")
    assert "--max-size" in result.stderr
    assert [(path.name, path.stat().st_size) for path in work.iterdir()] == [("mine", 12_000_000)]


def test_what_comes_out_is_disarmed(daemon, start, work):
    name = start(f"cd /tmp; ln -s {work} out; ln -s ../.. up; mkfifo fifo; echo > s; chmod 6755 s")
    daemon.cli("wait", name, check=True)
    result = daemon.cli("cp", f"{name}:/tmp", work / "safe", check=True)
    assert result.stderr.count("left out") == 2
    assert os.listdir(work / "safe") == ["s"]
    assert (work / "safe/s").stat().st_mode & 0o7000 == 0
    daemon.cli("cp", "--unsafe-links", f"{name}:/tmp", work / "all", check=True)
    assert (work / "all/out").readlink() == work


def test_events_tell_the_story_and_name_the_rule(daemon, work):
    (work / "p.yaml").write_text("syscalls: [{names: [mkdir], action: errno}]")
    with background(daemon.cli_command("events", "--json", "story"), stdout=PIPE) as events:
        options = ["-d", "--name", "story", "--policy", work / "p.yaml"]
        daemon.run("mkdir", "/tmp/x", options=options, check=True)
        seen = [json.loads(events.stdout.readline()) for _ in range(3)]
        daemon.cli("rm", "story", check=True)
        seen += map(json.loads, events.stdout)
        assert events.wait() == 0
    assert [event["kind"] for event in seen] == ["started", "denied", "exited", "removed"]
    assert (seen[1]["denial"]["subject"], seen[1]["denial"]["rule"]) == ("mkdir", "syscalls[0]")
    text = daemon.cli("events", "--no-follow").stdout
    assert "story  denied: calling mkdir (syscalls[0])" in text
