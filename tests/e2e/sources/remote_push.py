"""remote_push.py CERTS WORK, in a network namespace of its own: pushes from a second one."""

import mmap
import socket
import sys
import threading
from pathlib import Path
from subprocess import PIPE

from harness import BIN
from harness.daemon import private_daemon
from harness.process import background, capture

# Four threads read a file and send on a connection without pause. The shared flag is raised after
# the acknowledgement, so a call that succeeds after seeing it came too late.
LOOP = """
import mmap, socket, sys, threading, time
shared = open("/flag")
flag = mmap.mmap(shared.fileno(), 1, prot=mmap.PROT_READ)
connection = socket.create_connection(("127.0.0.1", 7000))
late = []

def works(call):
    try:
        call()
    except OSError:
        return False
    return True

def attempt():
    return works(lambda: open("/data/file").close()), works(lambda: connection.send(b"x"))

def loop():
    while True:
        revoked = flag[0]
        if any(attempt()) and revoked and flag[0]:
            late.append(1)

for _ in range(4):
    threading.Thread(target=loop, daemon=True).start()
for line in sys.stdin:
    time.sleep(0.2)
    file, tcp = ("yes" if worked else "no" for worked in attempt())
    print(len(late) if line == "late\\n" else f"file={file} tcp={tcp}", flush=True)
"""

certs, work = map(Path, sys.argv[1:])
(work / "data").mkdir()
(work / "data/file").touch()
(work / "flag").write_bytes(b"\0")
DIRECTORY = f"filesystem: [{{path: /data, source: {work}/data}}]\n"
NETWORK = "network: {connect: ['127.0.0.1:7000']}\n"


def drain(listener):
    connection, _ = listener.accept()
    while connection.recv(65536):
        pass


with background(["unshare", "--net", "sh", "-c", "echo; exec sleep 1000"], stdout=PIPE) as far:
    far.stdout.readline()
    there = ["nsenter", "--net", "--target", far.pid]
    link = f"link set lo up\nlink add near type veth peer far netns {far.pid}\n"
    capture(
        ["ip", "-b", "-"],
        input=f"{link}addr add 10.77.0.1/24 dev near\nlink set near up\n",
        check=True,
    )
    capture(
        [*there, "ip", "-b", "-"],
        input="addr add 10.77.0.2/24 dev far\nlink set far up\n",
        check=True,
    )

    def push(rules, client="admin"):
        cli = [BIN / "kvmsbx-cli", "--address", "10.77.0.1:7443", "--tls", certs / client]
        command = [*there, *cli, "policy", "push", "/dev/stdin"]
        return capture(
            command, input=f"name: loop\n{rules}", env={"PATH": "/usr/bin"}, check=client == "admin"
        ).returncode

    server = socket.create_server(("127.0.0.1", 7000))
    threading.Thread(target=drain, args=[server], daemon=True).start()
    tls = ["--tls", certs / "server", "--clients", work / "clients.yaml"]
    with (
        private_daemon("--listen", "10.77.0.1:7443", *tls) as daemon,
        open(work / "flag", "r+b") as file,
    ):
        flag = mmap.mmap(file.fileno(), 1)
        push(DIRECTORY + NETWORK)
        options = ["-q", "--policy", "loop", "--ro", f"{work}/flag:/flag"]
        command = daemon.run_command("python3", "-c", LOOP, options=options)
        with background(command, stdin=PIPE, stdout=PIPE, text=True) as guest:

            def ask(question="state"):
                print(question, file=guest.stdin, flush=True)
                return guest.stdout.readline().strip()

            print("at first:", ask())
            print("viewer's push:", push("", "viewer"))
            print("after it:", ask())
            push("")
            flag[0] = 1
            print("after revoking:", ask())
            print("late successes:", ask("late"))
            flag[0] = 0
            push(DIRECTORY)
            print("after granting:", ask())
