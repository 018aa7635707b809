"""The firewall, between guests and servers that these tests start. See made-up-host."""

import contextlib
import json
import socket
import subprocess
import threading

import pytest

from harness.process import accepts, background, free_port, wait_until

PUBLIC, PUBLIC6, PRIVATE, LINK_LOCAL = "203.0.113.1", "2001:db8::1", "10.9.0.1", "169.254.7.7"

# Evaluates each line of stdin, and prints the value or the name of the error.
GUEST = """
import errno, select, sys
from socket import *
setdefaulttimeout(10)
def udp(family=AF_INET): return socket(family, SOCK_DGRAM)
def fetch(host, port): return create_connection((host, port)).recv(9).decode()
for line in sys.stdin:
    try: print(eval(line), flush=True)
    except gaierror: print("unknown", flush=True)
    except OSError as error: print(errno.errorcode.get(error.errno, "timeout"), flush=True)
"""


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    assert socket.if_nameindex() == [(1, "lo")], "run these under made-up-host"
    socket.setdefaulttimeout(10)


@pytest.fixture
def guest(daemon):
    """guest(options...) starts GUEST, and gives a function that has it evaluate an expression."""
    with contextlib.ExitStack() as stack:

        def start(*options):
            command = daemon.run_command("python3", "-c", GUEST, options=options)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(background(command, **pipes))

            def ask(expression):
                print(expression, file=process.stdin, flush=True)
                return process.stdout.readline().strip()

            return ask

        yield start


@pytest.fixture(scope="session")
def port():
    """A port of every host address that greets each connection and echoes each datagram."""
    listener = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    number = listener.getsockname()[1]
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind((PUBLIC, number))
    listener.settimeout(None)
    datagrams.settimeout(None)

    def greet():
        held = []
        while True:
            held.append(listener.accept()[0])
            held[-1].send(b"host")

    def echo():
        while True:
            datagrams.sendto(*datagrams.recvfrom(65536))

    for serve in (greet, echo):
        threading.Thread(target=serve, daemon=True).start()
    return number


@pytest.fixture
def set_policy(daemon, work):
    def update(sandbox, **network):
        (work / "policy.json").write_text(json.dumps({"network": network}))
        daemon.cli("policy", "set", sandbox, work / "policy.json", check=True)

    return update


@pytest.mark.parametrize(
    ("rule", "reached", "refused"),
    [
        (None, [], [PUBLIC, PRIVATE, PUBLIC6, f"::ffff:{PUBLIC}", LINK_LOCAL]),
        (PUBLIC, [PUBLIC, f"::ffff:{PUBLIC}"], [PRIVATE, f"::ffff:{PRIVATE}", PUBLIC6]),
        ("10.0.0.0/8", [PRIVATE], [PUBLIC]),
        ("[2001:db8::/32]", [PUBLIC6], [PUBLIC]),
        ("public", [PUBLIC, PUBLIC6, "api.example.com"], [PRIVATE, "intranet.example.net"]),
        ("*", [PUBLIC, PRIVATE, PUBLIC6], [LINK_LOCAL, f"::ffff:{LINK_LOCAL}"]),
        ("0.0.0.0/0", [PUBLIC, PRIVATE], [LINK_LOCAL]),
        (LINK_LOCAL, [LINK_LOCAL], [PUBLIC]),
        ("API.example.com", ["api.EXAMPLE.com", PUBLIC], [PRIVATE]),
        ("*.example.org", ["www.example.org", "six.example.org"], ["link.example.org"]),
    ],
)
def test_connect_rules(guest, port, rule, reached, refused):
    ask = guest(*(["--connect", f"{rule}:{port}"] if rule else []))
    for host in reached:
        assert ask(f"fetch({host!r}, {port})") == "host", host
        assert ask(f"fetch({host!r}, {port + 1})") == "EACCES", host
    for host in refused:
        assert ask(f"fetch({host!r}, {port})") == "EACCES", host
    for host in ["127.0.0.1", "::1", "0.0.0.0", "::", "::ffff:127.0.0.1", "loopback.example.org"]:
        assert ask(f"fetch({host!r}, {port})") in ("ECONNREFUSED", "unknown"), host


def test_only_a_rule_that_names_it_opens_the_hosts_loopback(guest, port):
    ask = guest("--connect", f"127.0.0.1:{port}")
    assert ask(f"fetch('localhost', {port})") == "host"
    assert ask(f"fetch('127.0.0.2', {port})") == "ECONNREFUSED"


def test_only_allowed_names_resolve(guest, port):
    ask = guest("--connect", f"api.example.com:{port}")
    assert ask(f"fetch({PUBLIC!r}, {port})") == "EACCES"
    assert ask("gethostbyname('www.example.org')") == "unknown"
    assert ask("getaddrinfo('api.example.com', 1, AF_INET, 0, 0, AI_ADDRCONFIG)[0][4][0]") == PUBLIC


@pytest.mark.parametrize(
    "lookup",
    [
        ["getent", "ahostsv4", "api.example.com"],
        ["node", "-e", "dns.promises.resolve4('api.example.com').then(console.log)"],
    ],
    ids=lambda lookup: lookup[0],
)
def test_other_resolvers(run, lookup):
    assert PUBLIC in run(*lookup, options=["--connect", "api.example.com:443"], check=True).stdout


def test_a_failed_run_names_the_missing_rule(run, port):
    for host in (PUBLIC, "api.example.com"):
        result = run("bash", "-c", f"exec 3</dev/tcp/{host}/{port}")
        assert result.returncode == 1
        assert f"--connect {host}:" in result.stderr.replace("'", "")


def test_options_and_epoll_survive_the_move_outside(guest, port):
    ask = guest("--connect", f"{PUBLIC}:*")
    ask("(s := socket()).setsockopt(SOL_TCP, TCP_NODELAY, 1), s.setblocking(False)")
    ask("(e := select.epoll()).register(s, select.EPOLLIN)")
    assert ask(f"s.connect(({PUBLIC!r}, {port}))") == "EINPROGRESS"
    assert (
        ask("e.poll(10)[0][1], s.recv(9), s.getsockopt(SOL_TCP, TCP_NODELAY)") == "(1, b'host', 1)"
    )
    assert ask("s.getpeername()[0]") == PUBLIC
    assert ask(f"s.connect(({PRIVATE!r}, {port})), s.connect(({PRIVATE!r}, {port}))") == "EISCONN"
    assert ask(f"socket().sendto(b'x', MSG_FASTOPEN, ({PRIVATE!r}, {port}))") == "ENOTSUP"
    assert ask(f"fetch({PUBLIC!r}, {free_port()})") == "ECONNREFUSED"


@pytest.mark.parametrize("bind", ["'127.0.0.1'", "''", "'::'"])
def test_listening(guest, bind):
    allowed, other = free_port(), free_port()
    ask = guest("--listen", f"127.0.0.1:{allowed}")
    six = ", family=AF_INET6, dualstack_ipv6=True" if bind == "'::'" else ""
    ask(f"(s := create_server(({bind}, {allowed}){six})), (t := create_server(('', {other})))")
    assert not accepts(other)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((PRIVATE, allowed))
    with socket.create_connection(("127.0.0.1", allowed)) as client:
        assert ask("(c := s.accept())[1][1]") == str(client.getsockname()[1])
        ask("c[0].send(b'guest'), c[0].close()")
        assert (client.recv(9), client.recv(9)) == (b"guest", b"")
    inside = f"(c := create_connection(('127.0.0.1', {allowed}))), s.accept()[0].send(b'in')"
    assert ask(f"({inside}, c.recv(9))[2]") == "b'in'"
    ask("s.close()")
    assert not accepts(allowed)
    assert ask(f"create_server(({bind}, {allowed}){six}).getsockname()[1]") == str(allowed)


def test_listening_on_an_address_of_the_host(guest, port):
    number = free_port()
    ask = guest("--listen", f"{PRIVATE}:*")
    assert ask(f"create_server(({PUBLIC!r}, {number}))") == "EADDRNOTAVAIL"
    assert ask(f"create_server(({PRIVATE!r}, {port}))") == "EADDRINUSE"
    assert ask(f"(s := create_server(({PRIVATE!r}, {number}))).getsockname()[0]") == PRIVATE
    socket.create_connection((PRIVATE, number)).close()


def test_low_ports_need_the_guests_root(guest):
    bind = "create_server(('', 80)).getsockname()[1]"
    assert guest("--user", "0")(bind) == "80"
    assert guest("--user", "1000")(bind) == "EACCES"


def test_datagrams_out(guest, port):
    ask = guest("--connect", f"{PUBLIC}:{port}")
    peer = (PUBLIC, port)
    assert ask(f"(s := udp()).sendto(b'ping', {peer}), s.recvfrom(9)") == str((4, (b"ping", peer)))
    assert ask(f"s.sendto(b'x', ({PRIVATE!r}, {port}))") == "EACCES"
    ask("udp().sendto(b'inside', ('127.0.0.1', s.getsockname()[1]))")
    assert ask("s.recv(9)") == "b'inside'"
    ask(f"(s := udp(AF_INET6)).connect(('::ffff:{PUBLIC}', {port}))")
    assert ask("s.send(bytes(60000)), len(s.recv(65536)), s.getpeername()[1]") == str(
        (60000, 60000, port)
    )


def test_datagrams_in(guest):
    number = free_port()
    ask = guest("--listen", f"127.0.0.1:{number}")
    ask(f"(s := udp()).bind(('', {number}))")
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.sendto(b"ping", ("127.0.0.1", number))
        assert ask("s.sendto(*s.recvfrom(9))") == "4"
        assert client.recvfrom(9) == (b"ping", ("127.0.0.1", number))


def test_an_update_cuts_and_grants_connections(guest, port, set_policy):
    ask = guest("--name", "client")
    assert ask(f"fetch({PUBLIC!r}, {port})") == "EACCES"
    set_policy("client", connect=[f"api.example.com:{port}", f"{PRIVATE}:{port}"])
    assert ask(f"(a := create_connection(('api.example.com', {port}))).recv(9)") == "b'host'"
    assert ask(f"(b := create_connection(({PRIVATE!r}, {port}))).recv(9)") == "b'host'"
    assert ask(f"(u := udp()).connect(({PUBLIC!r}, {port})), u.send(b'x')") == "(None, 1)"
    set_policy("client", connect=[f"{PRIVATE}:{port}"])
    assert ask("a.send(b'x')") == "ECONNRESET"
    assert ask("u.send(b'x')") == "EACCES"
    assert ask("b.send(b'x')") == "1"
    assert ask(f"fetch({PUBLIC!r}, {port})") == "EACCES"


def test_an_update_cuts_and_grants_listeners(guest, set_policy):
    number = free_port()
    ask = guest("--name", "server")
    ask(f"(s := create_server(('', {number})))")
    for _ in range(2):
        assert not accepts(number)
        set_policy("server", listen=[f"127.0.0.1:{number}"])
        with socket.create_connection(("127.0.0.1", number)) as client:
            ask("(c := s.accept()[0])")
            set_policy("server", listen=[f"0.0.0.0:{number}"])
            assert ask("c.send(b'x')") == "1"
            assert client.recv(9) == b"x"
            set_policy("server")
            assert ask("c.send(b'x')") == "ECONNRESET"
            with pytest.raises(ConnectionResetError):
                client.recv(9)
    assert ask(f"create_connection(('127.0.0.1', {number})).send(b'x')") == "1"


def test_a_unix_socket_of_the_host_needs_its_own_rule(guest, work):
    path = work / "socket"
    connect = f"(s := socket(AF_UNIX)).connect({str(path)!r})"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        assert guest("--rw", work)(connect) == "EACCES"
        ask = guest("--rw", path)
        assert ask(f"{connect}, s.send(b'guest')") == "(None, 5)"
        assert listener.accept()[0].recv(9) == b"guest"
        assert ask("s.getsockopt(SOL_SOCKET, SO_PEERCRED)") == "0"


def test_learning(daemon, run, work, port):
    number = free_port()
    program = f"""
from socket import *
create_connection(("api.example.com", {port})), create_connection(("127.0.0.1", {port}))
private = create_server(("127.0.0.1", 0))
create_connection(private.getsockname()), create_server(("127.0.0.1", {number}))
"""
    learned = daemon.cli("policy", "learn", "--", "python3", "-c", program, check=True).stdout
    for rule in (f"api.example.com:{port}", f"127.0.0.1:{port}", f"127.0.0.1:{number}"):
        assert rule in learned
    assert learned.count("127.0.0.1:") == 2
    (work / "learned.yaml").write_text(learned)
    run("python3", "-c", program, options=["--policy", work / "learned.yaml"], check=True)


def test_the_host_holds_nothing_after_a_run(run):
    number = free_port()
    program = f"import os, socket; s = socket.create_server(('', {number})); os.abort()"
    run("python3", "-c", program, options=["--listen", f"127.0.0.1:{number}"])
    wait_until(lambda: not accepts(number), "the listener to go")


def test_a_lingering_close_holds_up_nothing(guest, port, set_policy):
    ask = guest("--name", "lingerer", "--connect", f"{PUBLIC}:{port}")
    ask(f"(s := create_connection(({PUBLIC!r}, {port}))).recv(9)")
    ask("s.setsockopt(SOL_SOCKET, SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 1, 0])), s.setblocking(0)")
    assert ask("[s.send(bytes(1 << 20)) for _ in range(1000)]") == "EAGAIN"
    ask("s.close()")
    assert ask(f"fetch({PUBLIC!r}, {port})") == "host"
    set_policy("lingerer")
