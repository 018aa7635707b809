"""Limits under a delegated cgroup v2. The rig has one; a real machine's is left alone."""

import os
from pathlib import Path

import pytest

from harness.process import wait_until
from harness.puppet import puppet

ROOT = Path("/sys/fs/cgroup")
pytestmark = [
    pytest.mark.rig,
    pytest.mark.skipif(not Path("/run/job/script").exists(), reason="needs the rig's cgroups"),
]


@pytest.fixture(params=[False, True], ids=["root", "ordinary user"])
def delegated(request, new_daemon):
    """A daemon that starts alone in a cgroup of its own, as under systemd's Delegate=yes."""
    (ROOT / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    cgroup = ROOT / f"kvmsbx-test-{request.param}"
    cgroup.mkdir()
    if request.param:
        for path in [cgroup, *cgroup.glob("cgroup.*")]:
            os.chown(path, 65534, 65534)
    enter = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"]
    return new_daemon(unprivileged=request.param, wrapper=enter), cgroup


def test_the_kernel_enforces_limits_and_follows_updates(delegated, work):
    daemon, cgroup = delegated
    with puppet(daemon, work, {"limits": {"memory": "200MiB", "cpus": 1.5}}) as guest:
        [own] = [p.parent for p in cgroup.glob("*/cpu.max") if p.read_text() == "150000 100000\n"]
        assert (own / "memory.max").read_text() == f"{200 << 20}\n"
        guest.set_policy({"limits": {"memory": "100MiB"}})
        assert (own / "memory.max").read_text() == f"{100 << 20}\n"
        assert (own / "cpu.max").read_text() == "max 100000\n"
    wait_until(lambda: not own.exists(), "the cgroup's removal")

    for hog in ["dd if=/dev/zero of=/dev/null bs=200M", "cat /dev/zero > /tmp/x"]:
        result = daemon.run("sh", "-c", hog, options=["--memory", "48MiB"])
        assert (result.returncode, "memory limit of 48MiB" in result.stderr) == (137, True)
