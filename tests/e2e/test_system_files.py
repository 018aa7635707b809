"""The usual tools read /proc and /sys, and learn of the sandbox alone."""

import os


def test_ps_shows_only_the_sandbox(run):
    result = run("sh", "-c", "sleep 30 & sleep 0.2; ps -e -o pid=,ppid=,comm=; kill $!")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [row[2] for row in rows] == ["init", "sh", "sleep", "ps"]
    assert [row[1] for row in rows] == ["0", "1", rows[1][0], rows[1][0]]


def test_top_lists_itself(run):
    result = run("top", "-b", "-n", "1")
    assert (result.returncode, result.stderr) == (0, "")
    assert " top\n" in result.stdout


def test_free_shows_the_memory_limit(run):
    result = run("free", "-m", options=["--memory", "300MiB"])
    assert result.stdout.splitlines()[1].split()[:2] == ["Mem:", "300"]


def test_lscpu_agrees_with_nproc(run):
    result = run("sh", "-c", "nproc; lscpu -p=CPU | grep -vc '#'; getconf _NPROCESSORS_ONLN")
    assert result.stdout.split() == [str(len(os.sched_getaffinity(0)))] * 3


def test_every_file_can_be_read(run):
    trees = "find /proc/$$ /proc/sys /proc/sysvipc /sys -name fdinfo -prune -o -type f ! -name mem"
    trees += " ! -name pagemap ! -name timerslack_ns"
    script = f"({trees} -print; find /proc -maxdepth 1 -type f) | xargs cat | wc -c"
    result = run("sh", "-c", script)
    assert result.stderr == ""
    assert int(result.stdout) > 10_000


def test_mounts_name_no_host_path(run, work):
    mounts = run("cat", "/proc/mounts", "/proc/self/mountinfo", options=["--ro", f"{work}:/data"])
    assert " /data " in mounts.stdout
    assert work.name not in mounts.stdout


def test_another_user_cannot_look_inside(run):
    script = "setpriv --reuid 1000 --regid 1000 --clear-groups cat /proc/$$/environ /proc/$$/maps"
    result = run("sh", "-c", f"{script}; true", options=["--user", "0"])
    assert result.stdout == ""
    assert result.stderr.count("Permission denied") == 2


def test_root_can_name_the_host(run):
    result = run("sh", "-c", "hostname box; cat /proc/sys/kernel/hostname", options=["--user", "0"])
    assert result.stdout == "box\n"


def test_proc_can_be_read_while_processes_come_and_go(run):
    script = """
        for loop in 1 2; do (for i in $(seq 100); do /bin/true; done) & done
        while [ -n "$(jobs -r)" ]; do
            cat /proc/[0-9]*/{stat,status,cmdline,smaps,fdinfo/*,task/*/stat} &>/dev/null
            ls -l /proc/[0-9]*/{fd,exe,cwd} &>/dev/null
        done
        echo survived
    """
    assert run("bash", "-c", script).stdout == "survived\n"


def test_the_configuration_names_what_is_there_and_what_is_not(run):
    lines = run("zcat", "/proc/config.gz", check=True).stdout.splitlines()
    assert {"CONFIG_EVENTFD=y", "# CONFIG_IO_URING is not set"} <= set(lines)
