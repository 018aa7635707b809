"""Running commands with deadlines, and looking at them from outside."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import SLOWDOWN

Word = str | int | Path
Completed = subprocess.CompletedProcess[Any]


def words(command: Sequence[Word]) -> list[str]:
    return [str(word) for word in command]


@contextlib.contextmanager
def background(command: Sequence[Word], **popen: Any) -> Iterator["subprocess.Popen[Any]"]:
    """Starts a command in a session of its own, and kills its process group on leaving."""
    popen.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(words(command), start_new_session=True, **popen) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def capture(
    command: Sequence[Word],
    *,
    input: str | bytes | None = None,
    timeout: float = 60,
    check: bool = False,
    **popen: Any,
) -> Completed:
    """Runs a command to its end. Output is text, unless `input` is bytes or `text` is False."""
    if popen.setdefault("text", not isinstance(input, bytes)):
        popen.setdefault("errors", "backslashreplace")
    if input is not None:
        popen["stdin"] = subprocess.PIPE
    popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen
    with background(command, **popen) as process:
        stdout, stderr = process.communicate(input, timeout * SLOWDOWN)
    if check and process.returncode != 0:
        shown = " ".join(words(command))
        raise RuntimeError(f"{shown}: exit status {process.returncode}\n{stdout}{stderr}")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def shell_status(returncode: int) -> int:
    """The status that a shell reports: 128+N for death by signal N."""
    return 128 - returncode if returncode < 0 else returncode


def wait_until(condition: Callable[[], object], what: str, timeout: float = 20) -> None:
    deadline = time.monotonic() + timeout * SLOWDOWN
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)


@contextlib.contextmanager
def open_directory() -> Iterator[Path]:
    """A temporary directory that any user can write to, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="kvmsbx-test.", dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def accepts(address: Path | int) -> bool:
    """Whether something listens on a Unix socket, or on a port of the loopback."""
    with socket.socket(socket.AF_UNIX if isinstance(address, Path) else socket.AF_INET) as probe:
        if isinstance(address, Path):
            return probe.connect_ex(str(address)) == 0
        return probe.connect_ex(("127.0.0.1", address)) == 0


def stat_fields(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def process_tree(root: int) -> list[int]:
    """A process and all its live descendants."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state, parent = stat_fields(pid)[:2]
            if state != "Z":
                children.setdefault(int(parent), []).append(pid)
    tree = [root]
    for pid in tree:
        tree.extend(children.get(pid, []))
    return tree


def proportional_memory(pid: int, field: str = "Pss") -> int:
    """A process's PSS, or one part of it, in bytes."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
    return int(rollup[rollup.index(f"{field}:") + 1]) * 1024
