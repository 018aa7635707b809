"""Databases and servers give the same results as they do natively."""

import shlex
import sqlite3
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness import AS_USER, ENVIRONMENT
from harness.process import accepts, background, capture, free_port, wait_until, words
from harness.servers import nginx_command, redis_command


@pytest.mark.rig
def test_sqlite(same):
    statements = """
        create table t(n integer primary key, square);
        insert into t select value, value * value from generate_series(1, 20000);
        create index by_square on t(square); delete from t where n % 3 = 0; vacuum;
        select count(*), sum(square) from t; pragma integrity_check;
    """
    assert same("sqlite3", "data.db", input=statements).stdout.endswith("\nok\n")


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_two_writers_of_one_sqlite_file(same, work, journal):
    increment = "begin immediate; update t set n = n + 1; commit;\n"
    (work / "writer.sql").write_text(".timeout 60000\npragma synchronous=off;\n" + increment * 500)
    script = f"""
        sqlite3 data.db 'pragma journal_mode={journal}; create table t as select 0 as n'
        sqlite3 data.db <writer.sql & sqlite3 data.db <writer.sql; wait $!
        sqlite3 data.db 'select n from t; pragma integrity_check'
    """
    assert same("sh", "-ec", script).stdout == f"{journal}\n1000\nok\n"
    with closing(sqlite3.connect(work / "data.db")) as database:
        assert database.execute("select n from t").fetchall() == [(1000,)]


@pytest.mark.rig
def test_redis_background_save(same):
    port = free_port()
    script = f"""
        ask() {{ redis-cli -p {port} "$@"; }}
        start() {{
          {shlex.join(words(redis_command(port)))} --enable-debug-command yes >&2 &
          until [ "$(ask ping 2>&1)" = PONG ]; do kill -0 $!; sleep 0.05; done
        }}
        start; ask debug populate 50000; ask set when before; ask bgsave; ask set when after
        until ask info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.05; done
        ask info persistence | grep rdb_last_bgsave_status; ask shutdown nosave; wait $!
        start; ask dbsize; ask get when; ask shutdown nosave; wait $!
    """
    assert same("sh", "-ec", script).stdout.endswith("50001\nbefore\n")


@pytest.mark.parametrize("where", ["native", "sandbox"])
def test_nginx_with_workers_serves_outside_clients(daemon, work, where):
    content = bytes(range(256)) * 4096
    (work / "file").write_bytes(content)
    port = free_port()
    command = nginx_command(work, work / "scratch", port, "worker_processes 2;")
    if where == "sandbox":  # As root, so that the workers drop their privileges.
        options = ["--rw", work, "--listen", f"127.0.0.1:{port}", "--user", "0"]
        command = daemon.run_command(*command, options=options)
    with background(command) as server:
        wait_until(lambda: accepts(port) or server.poll() is not None, "nginx")
        for _ in range(20):
            with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
                connection.request("GET", "/file")
                assert connection.getresponse().read() == content
        server.terminate()
        assert server.wait(20) == 0


@pytest.mark.parametrize("where", ["native", "sandbox"])
def test_postgresql_with_pgbench(new_daemon, work, where):
    script = """
        PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH
        export PGDATA=$PWD/data PGHOST=$PWD PGDATABASE=postgres
        initdb --no-sync --auth trust >&2
        pg_ctl start --wait -o "-k $PGHOST -h '' -F" >&2
        trap 'pg_ctl stop --wait >&2' EXIT
        pgbench --initialize --quiet
        pgbench --client 4 --jobs 2 --transactions 100 | grep 'actually processed'
        psql -Atc 'select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts)
                   from pgbench_history'
    """
    if where == "native":  # PostgreSQL refuses to run as root.
        result = capture([AS_USER, "sh", "-ec", script], cwd=work, env=ENVIRONMENT, timeout=120)
    else:
        options = ["--rw", work, "-w", work]
        result = new_daemon(unprivileged=True).run(
            "sh", "-ec", script, options=options, timeout=120
        )
    assert result.stdout == "number of transactions actually processed: 400/400\n400|t\n", (
        result.stderr
    )
    assert result.returncode == 0
