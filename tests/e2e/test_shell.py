"""Shells and everyday tools give the same output and exit status as they do natively."""

import random
import re

import pexpect
import pytest

from harness import ENVIRONMENT, SLOWDOWN

rig = pytest.mark.rig

SCRIPTS = {
    "text_tools": """
        seq 5000 | sort -r | tr 0-9 a-j | uniq | tee list | sha256sum
        wc list; tac list | head -n 3 || true; cut -c1 list | sort | uniq -c
        awk '{ n += length($0) } END { print n }' list; sed -n 100p list; grep -c ab list
    """,
    "file_tools": """
        umask 027; mkdir -p a/b; echo data >a/b/f; ln a/b/f a/hard; ln -s b/f a/soft; mkfifo a/fifo
        touch -d @1000000000 a/b/f; chmod 604 a/hard; cp -a a copy; mv copy moved
        truncate -s 1M a/sparse; dd if=/dev/zero of=a/zeros bs=1k count=9 status=none
        find a moved ! -type d -printf '%p %y %m %n %s %l\\n' | sort
        stat -c %Y moved/hard; realpath --relative-to . a/soft; rm -r a; ls -R
    """,
    "tar": """
        mkdir in out; seq 1000 >in/n; ln -s n in/l; tar czf t.tgz in; tar xzf t.tgz -C out
        diff -r in out/in; tar tzf t.tgz | sort
    """,
    "redirections": """
        exec 7>log; echo one >&7; (echo two >&7); exec 7>&-; cat log - <<<here
        diff <(seq 3) <(seq 4) || echo differ $?
        mkfifo fifo; echo through >fifo & cat fifo; wait
        echo named >/dev/stdout | cat; { echo error >&2; } 2>&1
        coproc { read -r line; echo "got $line"; read -r; }
        echo ping >&"${COPROC[1]}"; read -r reply <&"${COPROC[0]}"; echo "$reply"
    """,
    "jobs_and_signals": """
        trap 'echo trapped' USR1; kill -USR1 $$
        (exit 7) & wait $! || echo status $?
        sh -c 'kill -TERM $$' || echo status $?
        timeout 0.1 sleep 100 || echo status $?
        yes | head -n 1 || echo "${PIPESTATUS[@]}"
        seq 20 | xargs -P 4 -n 1 echo | sort -n | paste -s
    """,
    "scripts": """
        printf '#!/bin/sh -e\\necho "$0" "$@"\\n' >inner; printf '#!./inner first\\n' >outer
        echo 'echo no interpreter line' >bare; chmod +x inner outer bare
        ./outer second; ./bare; ./absent || echo $?; /usr || echo $?
    """,
    "process_tools": """
        sleep 100 & until [ "$(ps -o comm= -p $!)" = sleep ]; do :; done
        pgrep -P $$ -x sleep | wc -l; tr '\\0' ' ' </proc/$!/cmdline; kill $!
        (ulimit -n 40; sh -c 'ulimit -n')
    """,
}


@rig
@pytest.mark.parametrize("name", SCRIPTS)
def test_bash_script(same, name):
    assert same("bash", "-eo", "pipefail", "-c", SCRIPTS[name]).stdout


@rig
@pytest.mark.parametrize(
    ("command", "status"),
    [("sort -rn", 0), ("sha256sum", 0), ("ls -R /usr/include/linux", 0), ("ls /absent", 2)],
)
def test_coreutils(same, command, status):
    same(*command.split(), input="3\n10\n2\n", status=status)


@rig
def test_xz_with_two_threads(same):
    data = bytes(random.Random(1).choices(b"abcdefgh", k=1 << 20))
    packed = same("xz", "-T2", "-1", "--block-size=128KiB", input=data).stdout
    assert same("xz", "-T2", "-d", input=packed).stdout == data


def test_git_clone_commit_and_gc(same):
    script = """
        git config --global user.name Test; git config --global user.email test@example.org
        git init -qb main origin
        for i in 1 2 3; do (cd origin; seq ${i}000 >$i; git add .; git commit -qm $i); done
        git clone -q "file://$PWD/origin" clone; cd clone
        git mv 1 one; git commit -qm rename; git push -q origin HEAD:side
        git gc -q --aggressive; git fsck --strict; git count-objects -v | grep -v size
        git log --stat; git -C ../origin rev-parse side
    """
    when = "2020-01-01T00:00:00Z"
    env = {"GIT_AUTHOR_DATE": when, "GIT_COMMITTER_DATE": when}
    assert "1 => one" in same("bash", "-ec", script, env=env).stdout


@rig
@pytest.mark.parametrize("where", ["native", "sandbox"])
def test_interactive_bash_has_job_control(daemon, where):
    command = ["env", "PS1=ready> ", "TERM=dumb", "bash", "--norc", "+o", "history"]
    if where == "sandbox":
        command = daemon.run_command(*command, options=["-t"])
    with pexpect.spawn(command[0], command[1:], env=ENVIRONMENT, timeout=20 * SLOWDOWN) as shell:

        def answer(line, pattern):
            shell.send(line)
            shell.expect(re.compile(pattern.encode(), re.DOTALL))

        answer("", "ready> ")
        answer("sed -u s/in/out/\nin1\n", "out1")
        answer("\x1a", r"Stopped +sed.*ready> ")
        answer("jobs\n", r"\[1\]\+ +Stopped.*ready> ")
        answer("fg\n", r"sed -u s/in/out/\r\n")
        answer("in2\n", "out2")
        answer("\x03", "ready> ")
        answer("echo status $?\n", "status 130.*ready> ")
        answer("cat & wait $!; echo status $?\n", "status 149.*ready> ")  # SIGTTIN
        answer("kill -KILL %%; wait $!; sleep 0.1; stty size\n", "24 80.*ready> ")
        shell.sendline("exit 3")
        shell.expect(pexpect.EOF)
        assert shell.wait() == 3
