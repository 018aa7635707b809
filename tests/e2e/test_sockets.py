"""Sockets and IPC objects as ordinary tools see them, and at the sandbox's limits."""


def test_each_sandbox_has_its_own_ipc_objects(run):
    listing = "ipcs | grep -c ^0x"
    assert run("sh", "-c", f"ipcmk -M 4096 -S 2 -Q >&2; {listing}").stdout == "3\n"
    assert run("sh", "-c", listing).stdout == "0\n"


def test_ip_shows_only_the_loopback(run):
    shown = run("ip", "-brief", "address", check=True).stdout
    assert shown.split() == ["lo", "UNKNOWN", "127.0.0.1/8", "::1/128"]


def test_ss_finds_a_listener_and_its_process(run):
    program = """
import os, socket
listener = socket.create_server(("127.0.0.1", 4321))
os.system("ss -Hltnp")
"""
    shown = run("python3", "-c", program, check=True).stdout
    assert "127.0.0.1:4321" in shown
    assert "python3" in shown


def test_detached_segments_count_towards_memory(run):
    program = """
import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
for _ in range(64):
    address = ctypes.c_void_p(libc.shmat(libc.shmget(0, 16 << 20, 0o600), None, 0))
    ctypes.memset(address, 1, 16 << 20)
    libc.shmdt(address)
"""
    result = run("python3", "-c", program, options=["--memory", "128MiB"])
    assert result.returncode == 137
    assert "memory" in result.stderr


def test_sockets_work_again_after_descriptors_ran_out(run):
    program = """
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = []
try:
    while True: held.append(socket.socket(socket.AF_UNIX))
except OSError as error:
    print(error.errno in (23, 24))
held.clear()
listener = socket.create_server(("127.0.0.1", 0))
print(socket.create_connection(listener.getsockname()).send(b"x"))
"""
    assert run("python3", "-c", program).stdout == "True\n1\n"
