"""A sandboxed Python that runs one line at a time, under a policy that can be changed.

with puppet(daemon, work, {"filesystem": [...]}) as guest:
    assert guest("open('/data/x').read()") == "ENOENT"
    guest.set_policy({})
"""

import ast
import contextlib
import json
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.daemon import Daemon
from harness.process import Completed, Word, background

INTERPRETER = """
import ctypes, errno, mmap, os, signal, socket, sys, threading, time
signal.alarm(600)
for line in sys.stdin:
    source, value = eval(line), None
    try:
        try:
            code = compile(source, "line", "eval")
        except SyntaxError:
            code = compile(source, "line", "exec")
        value = eval(code)
    except OSError as error:
        value = errno.errorcode.get(error.errno, str(error))
    print(repr(value), flush=True)
"""


def write_policy(directory: Path, policy: Mapping[str, Any]) -> Path:
    path = directory / f"policy-{uuid.uuid4().hex}.json"
    path.write_text(json.dumps(policy, default=str))
    return path


@dataclass(frozen=True)
class Puppet:
    daemon: Daemon
    name: str
    directory: Path
    process: "subprocess.Popen[str]"

    def __call__(self, source: str) -> Any:
        """The value of an expression, None for a statement, or the name of an OSError."""
        assert self.process.stdin and self.process.stdout
        print(repr(source), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        return ast.literal_eval(answer) if answer else "gone"

    def set_policy(self, policy: Mapping[str, Any], check: bool = True) -> Completed:
        path = write_policy(self.directory, policy)
        return self.daemon.cli("policy", "set", self.name, path, check=check)


@contextlib.contextmanager
def puppet(
    daemon: Daemon, directory: Path, policy: Mapping[str, Any], options: Sequence[Word] = ()
) -> Iterator[Puppet]:
    name = f"puppet-{uuid.uuid4().hex[:8]}"
    options = ["--name", name, "--policy", write_policy(directory, policy), *options]
    command = daemon.run_command("/usr/bin/python3", "-c", INTERPRETER, options=options)
    with background(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        guest = Puppet(daemon, name, directory, process)
        if guest("1") != 1:
            raise RuntimeError("the sandbox did not start")
        yield guest
