"""The daemon's store of policies, and what a push, a set and a followed directory do."""

import json
import resource
import threading

import pytest

from harness import BIN
from harness.daemon import private_daemon
from harness.process import capture, wait_until


@pytest.fixture
def daemon(new_daemon):
    return new_daemon()


def push(daemon, text, *options, **keywords):
    return daemon.cli("policy", "push", "/dev/stdin", *options, input=text, **keywords)


def motd(text, name="web"):
    return f"name: {name}\nfilesystem: [{{path: /etc/motd, content: '{text}'}}]\n"


def ask(daemon, *command):
    return json.loads(daemon.cli(*command, "--json", check=True).stdout)


def start(daemon, name, *options):
    daemon.run("sleep", "1000", options=["-d", "--name", name, *options], check=True)


def reads(daemon, sandbox, path="/etc/motd"):
    return daemon.cli("exec", sandbox, "--", "cat", path).stdout


def test_check_needs_no_daemon_and_points_at_mistakes(work):
    (work / "good.yaml").write_bytes(b"\xef\xbb\xbflimits:\r\n  memory: 1G\r\n")
    (work / "bad.yaml").write_text("filesystem:\n  - {path: /x, acess: read}\n")
    result = capture([BIN / "kvmsbx-cli", "policy", "check", "good.yaml", "bad.yaml"], cwd=work)
    assert (result.returncode, result.stdout) == (1, "good.yaml: ok\n")
    assert result.stderr.startswith("bad.yaml:2:16: ")
    assert "did you mean 'access'" in result.stderr
    assert "larger than" in capture([BIN / "kvmsbx-cli", "policy", "check", "/dev/zero"]).stderr


def test_generations_history_and_rollback(daemon):
    for text in ["one", "two", "two", "three"]:
        push(daemon, motd(text), check=True)
    start(daemon, "a", "--policy", "web")
    assert [version["generation"] for version in ask(daemon, "policy", "history", "web")] == [
        1,
        2,
        3,
    ]
    assert ask(daemon, "policy", "rollback", "web")["generation"] == 4
    assert reads(daemon, "a") == "two"
    assert ask(daemon, "policy", "rollback", "web", 1)["sandboxes"] == 1
    assert reads(daemon, "a") == "one"
    assert "three" in daemon.cli("policy", "get", "web", "--generation", 3).stdout
    assert "1 to 5, not 9" in daemon.cli("policy", "rollback", "web", 9).stderr
    assert "'a' is running" in daemon.cli("policy", "rm", "web").stderr
    daemon.cli("kill", "a")
    daemon.cli("policy", "rm", "web", check=True)
    assert ask(daemon, "policy", "list") == []


def test_what_get_prints_can_be_pushed_unchanged(daemon):
    rules = "syscalls: [{names: [mkdir], action: errno, errno: EIO, args: [{index: 1, value: 7}]}]"
    push(daemon, f"{motd('é')}{rules}\nlimits: {{cpus: 0.5}}", check=True)
    as_json = json.dumps(ask(daemon, "policy", "get", "web")["policy"])
    for text in [daemon.cli("policy", "get", "web").stdout, as_json]:
        assert "generation 1," in push(daemon, text, check=True).stdout


def test_a_push_reaches_all_that_follow_the_name_and_keeps_their_options(daemon, work):
    (work / "f").write_text("granted")
    push(daemon, motd("old"), check=True)
    push(daemon, motd("other", "other"), check=True)
    start(daemon, "a", "--policy", "web", "--ro", work)
    start(daemon, "b", "--policy", "web")
    start(daemon, "c", "--policy", "other")
    assert json.loads(push(daemon, motd("new"), "--json").stdout)["sandboxes"] == 2
    assert [reads(daemon, name) for name in "abc"] == ["new", "new", "other"]
    assert reads(daemon, "a", work / "f") == "granted"


def test_set_replaces_one_policy_and_lifts_no_limit(daemon, work):
    (work / "f").write_text("granted")
    (work / "own.yaml").write_text(motd("own"))
    push(daemon, motd("old"), check=True)
    start(daemon, "a", "--policy", "web", "--ro", work, "--timeout", "1h")
    daemon.cli("policy", "set", "a", work / "own.yaml", "--keep-options", check=True)
    push(daemon, motd("new"), check=True)
    assert (reads(daemon, "a"), reads(daemon, "a", work / "f")) == ("own", "granted")
    assert daemon.cli("policy", "set", "a", "web", "--if-generation", 1).returncode == 125
    assert ask(daemon, "policy", "set", "a", "web", "--if-generation", 2) == {"generation": 3}
    push(daemon, motd("newer"), check=True)
    assert (reads(daemon, "a"), reads(daemon, "a", work / "f")) == ("newer", "")
    assert ask(daemon, "inspect", "a")["policy"]["limits"] == {"timeout": "1h"}


def test_a_push_that_cannot_work_changes_nothing(daemon):
    push(daemon, motd("old"), "--if-generation", 0, check=True)
    start(daemon, "a", "--policy", "web")
    for text, options, said in [
        (motd("new"), ["--if-generation", 0], "at generation 1, not 0"),
        (motd("new") + "limits: {memory: lots}", [], "'lots'"),
        ("name: web\nfilesystem: [{path: /no/such/folder}]", [], "/no/such/folder"),
        ("name: web\nfilesystem: [{path: /etc/passwd, access: overlay}]", [], "/etc/passwd"),
        (motd("new"), ["--name", "../web"], "not a policy name"),
        ("limits: {}", [], "has no name"),
    ]:
        result = push(daemon, text, *options)
        assert (result.returncode, said in result.stderr) == (125, True), result.stderr
    assert reads(daemon, "a") == "old"
    assert [version["generation"] for version in ask(daemon, "policy", "list")] == [1]


def test_a_push_that_cannot_be_stored_is_taken_back(daemon):
    push(daemon, motd("old"), check=True)
    start(daemon, "a", "--policy", "web")
    limit = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, limit[1]))
    assert "too large" in push(daemon, motd("new")).stderr
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limit)
    assert reads(daemon, "a") == "old"
    assert ask(daemon, "policy", "get", "web")["generation"] == 1


def test_a_sandbox_that_starts_during_a_push_does_not_miss_it(daemon):
    push(daemon, motd("0"), check=True)
    for round in range(1, 11):
        starter = threading.Thread(target=start, args=[daemon, f"s{round}", "--policy", "web"])
        starter.start()
        push(daemon, motd(round), check=True)
        starter.join()
        assert reads(daemon, f"s{round}") == str(round)


def test_what_was_acknowledged_survives_a_crash(work):
    """The daemon is killed amid pushes, and another then reads its store."""
    acknowledged = 0
    for _ in range(3):
        with private_daemon() as daemon:
            (work / "store").mkdir(exist_ok=True)
            (daemon.directory / "state/policies").symlink_to(work / "store")
            if acknowledged:
                kept = ask(daemon, "policy", "get", "web")["policy"]["filesystem"][0]["content"]
                assert int(kept) in (acknowledged, acknowledged + 1)
            push(daemon, motd(acknowledged := acknowledged + 2), check=True)
            threading.Timer(0.3, daemon.process.kill).start()
            while push(daemon, motd(acknowledged + 1)).returncode == 0:
                acknowledged += 1


def test_a_damaged_policy_is_never_used(daemon):
    push(daemon, motd("one"), check=True)
    push(daemon, motd("two"), check=True)
    stored = daemon.directory / "state/policies/web/2"
    stored.write_bytes(stored.read_bytes()[:-5])
    assert "damaged" in daemon.run("true", options=["--policy", "web"]).stderr
    daemon.cli("policy", "rollback", "web", 1, check=True)
    assert daemon.run("cat", "/etc/motd", options=["--policy", "web"]).stdout == "one"


def test_a_directory_is_followed_as_the_kubelet_changes_it(new_daemon, work):
    def publish(revision, text):
        (work / revision).mkdir()
        (work / revision / "web.yaml").write_text(text.partition("\n")[2])
        (work / "..next").symlink_to(revision)
        (work / "..next").rename(work / "..data")

    publish("..1", motd("one"))
    (work / "web.yaml").symlink_to("..data/web.yaml")
    daemon = new_daemon("--policy-dir", work)
    start(daemon, "a", "--policy", "web")
    publish("..2", motd("two"))
    wait_until(lambda: reads(daemon, "a") == "two", "the update")
    publish("..3", motd("three") + "limts: {}")
    wait_until(lambda: "web.yaml was not applied" in daemon.log.read_text(), "the complaint")
    assert reads(daemon, "a") == "two"
    publish("..4", motd("four"))

    def stored():
        return [(version["name"], version["author"]) for version in ask(daemon, "policy", "list")]

    (work / "extra.json").write_text("{}")
    wait_until(lambda: stored() == [("extra", "policy-dir"), ("web", "policy-dir")], "the new one")
    (work / "extra.json").unlink()
    wait_until(lambda: stored() == [("web", "policy-dir")], "its removal")
