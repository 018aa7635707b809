"""Compilers and language runtimes give the same output and exit status as they do natively."""

import shutil
import zipfile

import pytest

from harness import ENVIRONMENT, TESTS
from harness.process import capture

rig = pytest.mark.rig

THREADED_C = """
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    static void on_signal(int number) { printf("signal %d\\n", number); }
    static void *work(void *unused) { raise(SIGUSR1); return "joined"; }
    int main(void) {
      pthread_t thread;
      void *result;
      signal(SIGUSR1, on_signal);
      pthread_create(&thread, NULL, work, NULL);
      pthread_join(thread, &result);
      puts(result);
      return 5;
    }
"""


@pytest.fixture
def source(work):
    """Copies a file of tests/e2e/sources to the working directory."""
    return lambda name: shutil.copy(TESTS / "e2e/sources" / name, work)


def build(work, command, **keywords):
    env = ENVIRONMENT | {"HOME": str(work), "CGO_ENABLED": "0"}
    capture(command.split(), cwd=work, env=env, check=True, timeout=120, **keywords)


@rig
@pytest.mark.parametrize(
    "compiler",
    ["gcc", "gcc -no-pie", "gcc -static", "gcc -static-pie", "musl-gcc", "musl-gcc -static"],
)
def test_each_kind_of_executable(same, work, compiler):
    build(work, f"{compiler} -xc - -o program", input=THREADED_C)
    assert same(work / "program", status=5).stdout == "signal 10\njoined\n"


def test_make_with_gcc(same, work):
    for name in "abcd":
        (work / f"{name}.c").write_text(f"int {name}(void) {{ return '{name}'; }}\n")
    (work / "main.c").write_text("""
        #include <stdio.h>
        int a(void), b(void), c(void), d(void);
        int main(void) { printf("%c%c%c%c\\n", a(), b(), c(), d()); }
    """)
    (work / "Makefile").write_text("CFLAGS = -O2\nmain: main.o a.o b.o c.o d.o\n")
    script = "make -sj2; ./main; make -q; sha256sum main"
    assert same("sh", "-ec", script).stdout.startswith("abcd\n")


@pytest.mark.parametrize(("index", "status"), [(7, 0), (8, 1)])
def test_address_sanitizer(same, work, index, status):
    program = """
        #include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char **argv) { printf("%d\\n", ((char *)calloc(8, 1))[atoi(argv[1])]); }
    """
    build(work, "gcc -g -fsanitize=address -xc - -o program", input=program)
    result = same(work / "program", index, status=status, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert ("heap-buffer-overflow" in result.stderr) == bool(status)


@rig
def test_static_go_program(same, work, source):
    build(work, f"go build {source('workers.go')}")
    assert "nil pointer dereference" in same(work / "workers", status=3).stdout


def test_go_build_and_its_program(same, source):
    script = f"go build {source('workers.go')} && ./workers"
    assert "child" in same("sh", "-c", script, status=3, timeout=200).stdout


def test_javac_and_java(same, source):
    script = f"javac {source('Workers.java')} && java Workers"
    assert same("sh", "-c", script, timeout=120).stdout.endswith("written\nchild\n")


@rig
def test_node_expression(same):
    assert same("node", "-e", "console.log(6 * 7); process.exitCode = 4", status=4).stdout == "42\n"


def test_node_workers_and_children(same, source):
    assert same("node", source("workers.js")).stdout.endswith("/served\n")


@rig
def test_python_threads_and_signals(same, source):
    assert same("python3", source("threads_and_signals.py")).stdout.count("interrupted") == 2


@pytest.mark.parametrize("method", [pytest.param("fork", marks=rig), "spawn", "forkserver"])
def test_python_multiprocessing(same, source, method):
    assert "600 {'shared': True}" in same("python3", source("processes.py"), method).stdout


@rig
def test_python_asyncio(same, source):
    assert same("python3", source("event_loop.py")).stdout.endswith("(b'piped', None) True\n")


def test_pip_installs_a_local_wheel(same, work):
    with zipfile.ZipFile(work / "greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "def main(): print('hello from a wheel')")
        for name, content in {
            "METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"greet-1.dist-info/{name}", content)
    script = "python3 -m venv env; env/bin/pip install -q --no-index *.whl; env/bin/greet"
    assert same("sh", "-ec", script, timeout=120).stdout == "hello from a wheel\n"
