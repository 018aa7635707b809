"""A learned policy runs its program again, and gives little else."""

import pytest

from harness import TESTS
from harness.process import free_port

SERVER = """
import http.server, sys, threading, urllib.request
handler = http.server.SimpleHTTPRequestHandler
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/page").read().decode())
"""
GIT = "git -c user.name=a -c user.email=a@b"


@pytest.fixture
def learn(daemon, work):
    """learn(program...) gives the policy, and what the program prints under it."""
    (work / "project").mkdir()
    (work / "unrelated").write_text("secret")

    def twice(*program):
        learned = daemon.cli("policy", "learn", "--", *program, cwd=work / "project", check=True)
        print(learned.stdout)
        (work / "policy").write_text(learned.stdout)
        options = ["--policy", work / "policy"]
        assert daemon.run("cat", work / "unrelated", options=options).returncode == 1
        again = daemon.run(*program, options=options, cwd=work / "project", check=True)
        assert len(learned.stdout.splitlines()) < 12
        return learned.stdout, again.stdout

    return twice


def test_git(learn):
    script = (
        f"git init -q . && date +%N > f && git add f && {GIT} commit -qm x && git log --oneline"
    )
    assert len(learn("sh", "-c", script)[1].splitlines()) == 2


def test_gcc(learn, work):
    (work / "include").mkdir()
    (work / "include/answer.h").write_text("#define ANSWER 42\n")
    (work / "project/a.c").write_text(
        '#include <stdio.h>\n#include "answer.h"\nint main() { printf("%d", ANSWER); }\n'
    )
    policy, output = learn("sh", "-c", "gcc -I../include a.c && ./a.out")
    assert output == "42"
    assert f"{{path: {work}/include/answer.h, access: read}}" in policy
    assert f"{{path: {work}/project, access: write}}" in policy


def test_web_server(learn, work):
    (work / "project/page").write_text("hello")
    port = free_port()
    policy, output = learn("/usr/bin/python3", "-c", SERVER, port)
    assert output == "hello\n"
    assert f"127.0.0.1:{port}" in policy
    assert "write" not in policy


@pytest.mark.parametrize("path", sorted((TESTS.parent / "deploy/policies").iterdir()))
def test_the_example_policies_are_valid(daemon, path):
    daemon.cli("policy", "check", path, check=True)
