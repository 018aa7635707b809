"""The API as another gRPC implementation sees it, knowing nothing but the .proto files."""

import sys

import grpc
import pytest

from harness import TESTS
from harness.api import Client
from harness.process import capture


@pytest.fixture
def api(daemon):
    client = Client(daemon.address)
    with client.channel:
        yield client


def code(call):
    with pytest.raises(grpc.RpcError) as failure:
        call()
    return failure.value.code().name


def test_run(api):
    start = {"name": "api", "process": {"args": [b"cat"]}}
    first, *middle, last = api("Run", {"start": start, "input": b"a"}, {"input": b"b"})
    assert first.started.sandbox == "api"
    assert b"".join(event.output.data for event in middle) == b"ab"
    assert (last.exit.reason, last.exit.code) == (last.exit.REASON_EXITED, 0)


def test_bad_requests_get_the_right_code(api):
    assert code(lambda: list(api("Run"))) == "INVALID_ARGUMENT"
    assert code(lambda: list(api("Run", {"input": b"x"}))) == "INVALID_ARGUMENT"
    assert code(lambda: list(api("Run", {"input": bytes(13 << 20)}))) != "OK"
    assert code(lambda: api("Wait", {"sandbox": "x" * 100_000})) == "NOT_FOUND"
    assert code(lambda: api("GetPolicy", {"name": "../x"})) == "INVALID_ARGUMENT"
    invalid = {"name": "p", "limits": {"memory": "lots"}}
    assert code(lambda: api("PushPolicy", {"policy": invalid})) == "INVALID_ARGUMENT"
    stale = {"policy": {"name": "p"}, "if_generation": 4}
    assert code(lambda: api("PushPolicy", stale)) == "FAILED_PRECONDITION"
    assert code(lambda: api.channel.unary_unary("/kvmsbx.v1.Kvmsbx/List")(b"\xff")) != "OK"
    assert code(lambda: api.channel.unary_unary("/kvmsbx.v1.Kvmsbx/Absent")(b"")) == "UNIMPLEMENTED"


def test_an_upload_must_say_that_it_is_whole(api):
    [event] = api("Run", {"start": {"process": {"args": [b"true"]}, "detached": True}})
    name = event.started.sandbox
    piece = {"target": {"sandbox": name, "path": b"/tmp/f"}}
    piece["chunk"] = {"entry": {"mode": 0o100644}, "data": b"whole"}
    assert code(lambda: api("Upload", piece)) == "ABORTED"
    api("Upload", piece | {"last": True})
    assert (
        b"".join(c.data for c in api("Download", {"sandbox": name, "path": b"/tmp/f"})) == b"whole"
    )
    api("Remove", {"sandbox": name, "force": True})


def test_health(new_daemon):
    daemon = new_daemon()
    api, service = Client(daemon.address), "grpc.health.v1.Health"
    serving, not_serving = 1, 2
    assert api("Check", {}, service=service).status == serving
    assert code(lambda: api("Check", {"service": "other"}, service=service)) == "NOT_FOUND"
    watch = api("Watch", {"service": "kvmsbx.v1.Kvmsbx"}, service=service)
    assert next(watch).status == serving
    daemon.process.terminate()
    assert next(watch).status == not_serving
    api.channel.close()


def test_reflection(api):
    ask = api.channel.stream_stream(
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    )
    name = b"kvmsbx.v1.Kvmsbx"
    list_services, file_containing_symbol = b"\x3a\x00", b"\x22" + bytes([len(name)]) + name
    services, file = ask(iter([list_services, file_containing_symbol]), timeout=60)
    assert name in services
    assert b"grpc.health.v1.Health" in services
    assert b"PushPolicy" in file


def test_the_example_in_the_docs(daemon, work):
    example = (TESTS.parent / "docs/api.md").read_text().split("```python\n")[1].split("```")[0]
    protos = ["proto/api.proto", "proto/policy.proto", "proto/process.proto"]
    capture(["protoc", f"--python_out={work}", *protos], cwd=TESTS.parent, check=True)
    result = capture([sys.executable, "-c", example, daemon.address], cwd=work, check=True)
    assert result.stdout == "42\nstatus 0\n"
