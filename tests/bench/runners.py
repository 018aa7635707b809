"""The ways to run a host program."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import ENVIRONMENT
from harness.daemon import environment_options, private_daemon
from harness.process import Word

# Peers, and the program that shows each to be installed.
PEERS = {"bubblewrap": "bwrap", "runsc": "runsc", "qemu-user": "qemu-x86_64", "proot": "proot"}
NAMES = ["native", "kvmsbx", "exits", *PEERS]


@dataclass(frozen=True)
class Runner:
    name: str
    # The words before a program. Takes the loopback port that it serves to outside clients, or 0.
    prefix: Callable[[int], list[Word]]
    is_client: bool = False  # The command only talks to the sandbox, and is no part of it.

    def command(self, *program: Word, port: int = 0) -> list[Word]:
        return [*self.prefix(port), *program]


def installed_peers() -> list[str]:
    return [name for name, program in PEERS.items() if shutil.which(program)]


def start(name: str, files: Path, stack: contextlib.ExitStack) -> Runner:
    """A runner whose programs can read `files`. What it needs running lasts as long as `stack`."""
    if name in ("kvmsbx", "exits"):
        env = {"KVMSBX_MAILBOX": "off"} if name == "exits" else {}
        daemon = stack.enter_context(private_daemon(env=env))

        def sandbox(port: int) -> list[Word]:
            options: list[Word] = ["--ro", files, *environment_options(ENVIRONMENT)]
            if port:
                options += ["--listen", f"127.0.0.1:{port}"]
            return [*daemon.run_command(options=options)]

        return Runner(name, sandbox, is_client=True)

    def peer(port: int) -> list[Word]:
        match name:
            case "bubblewrap":
                view = "--ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --unshare-all".split()
                return ["bwrap", *view, "--die-with-parent", *(["--share-net"] if port else [])]
            case "runsc":
                network = ["--rootless", "--network=host"] if port else ["--network=none"]
                return ["runsc", *network, "--ignore-cgroups", "--platform=ptrace", "do"]
            case "native":
                return []
        return [PEERS[name]]

    return Runner(name, peer)
