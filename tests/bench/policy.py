"""Times policy pushes, and what 1,000 file rules add to stat and open.

cd tests && python3 -m bench.policy
"""

import shutil
import statistics
import time
from pathlib import Path

from harness import BUILD
from harness.daemon import Daemon, private_daemon
from harness.process import Word, open_directory
from harness.puppet import write_policy

ROUNDS = 15


def milliseconds(daemon: Daemon, *command: Word) -> float:
    started = time.perf_counter()
    daemon.cli(*command, check=True)
    return (time.perf_counter() - started) * 1000


def pushes(daemon: Daemon, work: Path) -> None:
    """Each push grants or revokes a directory, and is stored on disk before it is acknowledged."""
    policies = [
        write_policy(work, {"name": "bench", "filesystem": rules})
        for rules in ([{"path": work}], [])
    ]
    daemon.cli("policy", "push", policies[0], check=True)
    floor = statistics.median(milliseconds(daemon, "policy", "list") for _ in range(ROUNDS))
    print(f"the client and one call     {floor:7.1f} ms")
    running = 0
    for count in (0, 1, 200):
        for _ in range(count - running):
            daemon.run("sleep", "600", options=["-d", "--policy", "bench"], check=True)
        running = count
        times = [milliseconds(daemon, "policy", "push", policies[n % 2]) for n in range(ROUNDS)]
        print(f"push to {count:3} sandboxes       {statistics.median(times):7.1f} ms")


def many_rules(daemon: Daemon, work: Path) -> None:
    opcost = shutil.copy(BUILD / "tests/bench/opcost", work)
    for number in range(500):
        (work / str(number)).mkdir()
    rules = [{"path": f"{work}/{number}"} for number in range(500)]
    rules += [{"path": f"/usr/lib/hidden-{number}", "access": "none"} for number in range(500)]
    policies = [write_policy(work, {"filesystem": chosen}) for chosen in ([], rules)]
    for case in ("stat", "open_close"):
        samples: dict[Path, list[float]] = {policy: [] for policy in policies}
        for policy in policies * 5:
            output = daemon.run(opcost, case, options=["--policy", policy], check=True).stdout
            samples[policy].append(float(output.split()[-1]))
        plain, ruled = (statistics.median(samples[policy]) for policy in policies)
        print(f"{case:10} {plain:.0f} ns, with the rules {ruled:.0f} ns ({ruled / plain - 1:+.0%})")


def main() -> None:
    for benchmark in (many_rules, pushes):
        with private_daemon() as daemon, open_directory() as work:
            benchmark(daemon, work)


if __name__ == "__main__":
    main()
