"""TCP with mutual TLS: rights, name patterns, ceilings, the audit log, and pushes from afar."""

import json
import os
import signal
import socket
import ssl
import sys
from subprocess import PIPE

import pytest

from harness import BIN, ENVIRONMENT, TESTS
from harness.process import background, capture, free_port, open_directory, wait_until

MAKE_CERTS = TESTS.parent / "deploy/make-certs"
CLIENTS = """
clients:
  - {name: admin, rights: [observe, update, run], sandboxes: "*", policies: "*",
     ceiling: unrestricted}
  - {name: viewer, rights: [observe], sandboxes: ["*"], policies: ["*"]}
  - {name: ci, rights: [run, update], ceiling: ceiling.yaml}
  - {name: plain, rights: run}
"""


@pytest.fixture(scope="module")
def certs():
    with open_directory() as directory:
        capture(
            [MAKE_CERTS, directory, "server", "127.0.0.1", "localhost", "10.77.0.1"], check=True
        )
        names = ["admin", "viewer", "ci", "plain", "stranger"]
        capture([MAKE_CERTS, directory, "client", *names], check=True)
        yield directory


class Remote:
    def __init__(self, new_daemon, certs, work):
        (work / "allowed/private").mkdir(parents=True, exist_ok=True)
        (work / "clients.yaml").write_text(CLIENTS)
        (work / "ceiling.yaml").write_text(
            f"filesystem: [{{path: {work}/allowed}}]\nnetwork: {{connect: ['127.0.0.1:9']}}"
        )
        self.certs, self.port = certs, free_port()
        self.address = f"127.0.0.1:{self.port}"
        tls = ["--tls", certs / "server", "--clients", work / "clients.yaml"]
        self.daemon = new_daemon("--listen", self.address, *tls)

    def __call__(self, client, *command, **keywords):
        env = ENVIRONMENT | {"KVMSBX_ADDRESS": self.address, "KVMSBX_TLS": str(self.certs / client)}
        return capture([BIN / "kvmsbx-cli", *command], env=env, **keywords)

    def refusal(self, client, *command, **keywords):
        result = self(client, *command, **keywords)
        assert (result.returncode, result.stdout) == (125, "")
        return result.stderr


@pytest.fixture
def remote(new_daemon, certs, work):
    return Remote(new_daemon, certs, work)


PUSH = ["policy", "push", "/dev/stdin"]


def test_a_listed_client_runs_a_program(remote):
    assert remote("plain", "run", "cat", input="far").stdout == "far"
    assert "cert:viewer" in remote("viewer", "doctor", check=True).stdout


def test_a_client_without_a_certificate_gets_no_byte_of_http(remote, certs):
    def first_bytes(certificate):
        context = ssl.create_default_context(cafile=certs / "ca.crt")
        context.set_alpn_protocols(["h2"])
        if certificate:
            context.load_cert_chain(certificate / "tls.crt", certificate / "tls.key")
        connection = socket.create_connection(("127.0.0.1", remote.port), timeout=20)
        try:
            with context.wrap_socket(connection, server_hostname="localhost") as secured:
                return secured.recv(9)
        except (ssl.SSLError, ConnectionError):
            return b""

    assert first_bytes(certs / "admin") != b""
    assert first_bytes(None) == b""
    result = capture([BIN / "kvmsbx-cli", "--address", remote.address, "ps"], env=ENVIRONMENT)
    assert "needs a client certificate" in result.stderr


def test_other_certificates_are_refused(remote, certs, work):
    assert "cert:stranger has no rights" in remote.refusal("stranger", "ps")
    assert "unavailable" in remote.refusal("server", "ps")
    capture([MAKE_CERTS, work / "other", "client", "admin"], check=True)
    assert "unavailable" in remote.refusal(work / "other/admin", "ps")
    (work / "other/admin/ca.crt").write_text((certs / "ca.crt").read_text())
    assert "unavailable" in remote.refusal(work / "other/admin", "ps")


def test_observing_changes_nothing(remote, work):
    remote("admin", *PUSH, input="name: web", check=True)
    remote("admin", "run", "-d", "--name", "a", "--policy", "web", "sleep", "1000", check=True)
    for command in ["ps", "logs a", "inspect a", "events --no-follow", "policy get web"]:
        remote("viewer", *command.split(), check=True)
    for command in ["run true", "exec a true", "kill a", "rm -f a", f"cp a:/etc/passwd {work}"]:
        assert "lacks the run right" in remote.refusal("viewer", *command.split())
    assert "lacks the run right" in remote.refusal("viewer", "cp", "/etc/passwd", "a:/tmp")
    for command in ["push /dev/stdin", "rollback web", "rm web", "set a web"]:
        said = remote.refusal("viewer", "policy", *command.split(), input="name: web")
        assert "lacks the update right" in said


def test_a_client_touches_only_its_own_names(remote):
    remote("admin", *PUSH, input="name: web", check=True)
    remote("admin", "run", "-d", "--name", "a", "sleep", "1000", check=True)
    own = remote("ci", "run", "-d", "sleep", "1000", check=True).stdout
    assert remote("ci", "ps", "-q").stdout == own
    assert remote("ci", "policy", "list", "--json").stdout == "[]\n"
    for command in [
        *["kill a", "exec a true", "logs a", "wait a", "inspect a", "run --name b true"],
        *["run --policy web true", "policy get web", "policy rm web", "policy push /dev/stdin"],
        *["policy history web", f"policy set {own} web"],
    ]:
        assert "may not touch" in remote.refusal("ci", *command.split(), input="name: web")


def test_a_ceiling_bounds_every_way_of_granting(remote, work):
    (work / "secret").write_text("secret")
    (work / "allowed/link").symlink_to(work)
    remote("ci", "run", "--ro", work / "allowed", "--connect", "127.0.0.1:9", "true", check=True)
    remote("ci", "run", "-d", "--name", "ci-a", "sleep", "1000", check=True)
    for options in [
        *[["--ro", work], ["--rw", work / "allowed"], ["--ro", f"{work}/allowed/link:/x"]],
        *[["--connect", "127.0.0.1:10"], ["--memory", "1T"]],
    ]:
        assert "may grant" in remote.refusal("ci", "run", *options, "true")
    assert "may grant" in remote.refusal("plain", "run", "--ro", work / "allowed", "true")
    assert "may not learn" in remote.refusal("ci", "policy", "learn", "true")
    wide = f"name: ci-p\nfilesystem: [{{path: {work}}}]"
    linked = f"name: ci-p\nfilesystem: [{{path: /x, source: {work}/allowed/link}}]"
    assert "may grant" in remote.refusal("ci", *PUSH, input=wide)
    for text in [wide, linked]:
        assert "may grant" in remote.refusal(
            "ci", "policy", "set", "ci-a", "/dev/stdin", input=text
        )
    remote("admin", *PUSH, input=wide, check=True)
    assert "may grant" in remote.refusal("ci", "run", "--policy", "ci-p", "true")
    remote("ci", *PUSH, input=linked, check=True)
    assert "may grant" in remote.refusal("ci", "policy", "rollback", "ci-p")
    assert "may grant" in remote.refusal("admin", "run", "--policy", "ci-p", "cat", "/x/secret")

    # The program's own file is a grant too.
    (work / "program").write_text("#!/bin/cat\n")
    (work / "program").chmod(0o755)
    assert remote("admin", "run", work / "program").stdout == "#!/bin/cat\n"
    assert remote("ci", "run", work / "program").stdout == ""


@pytest.mark.parametrize("pusher", ["ci", "admin"])
def test_a_push_does_not_follow_a_link_put_in_place_of_an_option(remote, work, pusher):
    (work / "secret").write_text("secret")
    granted = work / "allowed/private"
    remote("ci", *PUSH, input="name: ci-p", check=True)
    options = ["-d", "--name", "ci-a", "--policy", "ci-p", "--ro", f"{granted}:/x"]
    remote("ci", "run", *options, "sleep", "1000", check=True)
    granted.rename(work / "allowed/moved")
    granted.symlink_to(work)
    remote(pusher, *PUSH, input="name: ci-p\nlimits: {tasks: 99}")
    result = remote("ci", "exec", "ci-a", "cat", "/x/secret")
    assert (result.returncode != 0, result.stdout) == (True, "")


def test_the_audit_log_says_who_changed_what(remote):
    remote("ci", *PUSH, input="name: ci-p", check=True)
    remote("ci", "run", "--name", "ci-a", "--tasks", 9, "true", check=True)
    remote("viewer", "ps", check=True)
    remote.refusal("viewer", "policy", "rm", "ci-p")
    remote.daemon.cli("policy", "rm", "ci-p", check=True)
    lines = (remote.daemon.directory / "state/audit.log").read_text().splitlines()
    assert json.loads(lines[1])["rules"]["limits"] == {"tasks": 9}
    assert [
        (r["caller"], r["method"], r.get("policy", r.get("sandbox")), r["result"].split(":")[0])
        for r in map(json.loads, lines)
    ] == [
        ("cert:ci", "PushPolicy", "ci-p", "ok"),
        ("cert:ci", "Run", "ci-a", "ok"),
        ("cert:viewer", "RemovePolicy", None, "PERMISSION_DENIED"),
        (f"uid:{os.geteuid()}", "RemovePolicy", "ci-p", "ok"),
    ]


def test_rights_are_read_again_on_sighup(remote, work):
    (work / "clients.yaml").write_text("clients:\n  - {name: ci, rihgts: [run]}\n")
    remote.daemon.process.send_signal(signal.SIGHUP)
    said = "clients.yaml:2:16: 'rihgts' is not known here; did you mean 'rights'?"
    wait_until(lambda: said in remote.daemon.log.read_text(), "the complaint")
    (work / "clients.yaml").write_text(
        "clients: [{name: a, rights: run}, {name: a-b, rights: run}]"
    )
    remote.daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "takes in the names of 'a-b'" in remote.daemon.log.read_text(), "another")
    remote("viewer", "ps", check=True)
    (work / "clients.yaml").write_bytes(b"\xef\xbb\xbfclients:\r\n- {name: ci, rights: [Run]}\r\n")
    remote.daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: remote("viewer", "ps").returncode == 125, "the revocation")
    remote("ci", "ps", check=True)


def test_one_push_to_many_daemons(remote, new_daemon, certs, work):
    other = Remote(new_daemon, certs, work)
    other("admin", *PUSH, input="name: web\nlimits: {tasks: 9}", check=True)
    addresses = [remote.address, f"unix:{work}/absent", f"localhost:{other.port}"]
    result = remote("admin", *PUSH, "--json", "--address", ",".join(addresses), input="name: web")
    assert result.returncode == 125
    assert [
        (outcome["address"], outcome.get("result", {}).get("generation"), bool(outcome["error"]))
        for outcome in json.loads(result.stdout)
    ] == [(addresses[0], 1, False), (addresses[1], None, True), (addresses[2], 2, False)]


def test_a_running_loop_is_steered_from_another_network_namespace(certs, work):
    (work / "clients.yaml").write_text(CLIENTS.replace("ceiling.yaml", "unrestricted"))
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = TESTS / "e2e/sources/remote_push.py"
    command = ["unshare", *user, "--net", sys.executable, script, certs, work]
    with background(command, env=os.environ | {"PYTHONPATH": str(TESTS)}, stdout=PIPE) as scene:
        assert scene.stdout.read().decode().splitlines() == [
            "at first: file=yes tcp=yes",
            "viewer's push: 125",
            "after it: file=yes tcp=yes",
            "after revoking: file=no tcp=no",
            "late successes: 0",
            "after granting: file=yes tcp=no",
        ]
