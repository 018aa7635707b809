"""A client of the API that knows nothing but the .proto files."""

import functools
from typing import Any

import grpc  # type: ignore[import]
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import]

from harness import TESTS
from harness.process import Word, capture, open_directory


@functools.cache
def descriptors() -> Any:
    with open_directory() as directory:
        protos = ["proto/api.proto", "proto/health.proto"]
        command: list[Word] = ["protoc", "--include_imports", "-o", directory / "all", *protos]
        capture(command, cwd=TESTS.parent, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString((directory / "all").read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


class Client:
    def __init__(self, address: str) -> None:
        self.pool = descriptors()
        self.factory = message_factory.MessageFactory(self.pool)
        self.channel = grpc.insecure_channel(address)

    def __call__(self, name: str, *requests: Any, service: str = "kvmsbx.v1.Kvmsbx") -> Any:
        """Calls a method as the kind that it is declared to be. Requests are dictionaries."""
        declared = descriptor_pb2.ServiceDescriptorProto()
        self.pool.FindServiceByName(service).CopyToProto(declared)
        [method] = [method for method in declared.method if method.name == name]
        request, response = (
            self.factory.GetPrototype(self.pool.FindMessageTypeByName(kind[1:]))
            for kind in (method.input_type, method.output_type)
        )
        kind = "_".join(
            "stream" if s else "unary" for s in (method.client_streaming, method.server_streaming)
        )
        call = getattr(self.channel, kind)(
            f"/{service}/{name}", request.SerializeToString, response.FromString
        )
        messages = (request(**fields) for fields in requests)
        return call(messages if method.client_streaming else next(messages), timeout=60)
