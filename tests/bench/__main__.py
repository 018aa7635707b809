"""Times operations and programs natively, in kvmsbx and under its peers.

Runners take turns within each round, after one round that warms caches. Values and wall times are
medians, and ratios are to native in the same run. CPU time is a mean and covers every process
involved: client, daemon and sandbox, with their work before and after the program.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import sys
import tempfile
from pathlib import Path
from types import FrameType
from typing import NoReturn

from bench import cases, runners
from bench.cases import Case, Sample
from bench.runners import Runner

SAMPLE_TIMEOUT = 120
ROW = "{:<15} {:<11} {:>12} {:<5} {:>8} {:>9} {:>9}  {}"


def parse_arguments() -> argparse.Namespace:
    names = [*cases.GROUPS, *(case.name for case in cases.CASES)]
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all. From: {' '.join(names)}")
    add(
        "--runners",
        "-r",
        type=lambda text: text.split(","),
        metavar="NAME,...",
        help=f"default: kvmsbx and each installed peer. From: {' '.join(runners.NAMES)}. "
        "`exits` is kvmsbx without its mailbox; native always runs",
    )
    add("--rounds", "-n", type=int, default=5, help="default: %(default)s")
    add("--pin", action="store_true", help="use one core, and by default run kvmsbx and exits")
    add("--json", action="store_true", help="print a JSON object for each row")
    arguments = parser.parse_args()

    others = ["exits"] if arguments.pin else runners.installed_peers()
    arguments.runners = dict.fromkeys(["native", *(arguments.runners or ["kvmsbx", *others])])
    unknown = {*arguments.cases} - {*names} | {*arguments.runners} - {*runners.NAMES}
    if unknown:
        parser.error(f"unknown case or runner: {' '.join(sorted(unknown))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    wanted = {name for word in arguments.cases or names for name in cases.GROUPS.get(word, [word])}
    arguments.cases = [case for case in cases.CASES if case.name in wanted]
    return arguments


def give_up(number: int, frame: FrameType | None) -> NoReturn:
    raise TimeoutError(f"no result in {SAMPLE_TIMEOUT} s")


def measure(case: Case, chosen: list[Runner], rounds: int, files: Path) -> dict[str, Sample]:
    """A summary for each runner that never failed."""
    samples: dict[str, list[Sample]] = {runner.name: [] for runner in chosen}
    for _ in range(1 + rounds):
        for runner in [runner for runner in chosen if runner.name in samples]:
            signal.alarm(SAMPLE_TIMEOUT)
            try:
                samples[runner.name].append(case.measure(runner, files))
            except (RuntimeError, OSError) as error:
                print(f"{case.name} failed under {runner.name}: {error}", file=sys.stderr)
                del samples[runner.name]
            signal.alarm(0)
    return {
        name: Sample(
            statistics.median(sample.value for sample in taken[1:]),
            statistics.median(sample.wall for sample in taken[1:]),
            statistics.mean(sample.cpu for sample in taken[1:]),
        )
        for name, taken in samples.items()
    }


def verdict(case: Case, value: float, ratio: float) -> str:
    judged = value if case.absolute else ratio
    met = judged >= case.target if case.higher_is_better else judged <= case.target
    return (
        f"{case.target:g}{' ' + case.unit if case.absolute else 'x'} {'met' if met else 'MISSED'}"
    )


def report(case: Case, results: dict[str, Sample], as_json: bool) -> None:
    for name, result in results.items():
        ratio = result.value / results["native"].value
        target = verdict(case, result.value, ratio) if name == "kvmsbx" else ""
        if as_json:
            row = {"case": case.name, "runner": name, "unit": case.unit, "ratio": ratio}
            print(json.dumps(row | vars(result) | {"target": target}), flush=True)
        else:
            value = f"{result.value:,.{2 if result.value < 100 else 0}f}"
            times = [f"{seconds * 1000:,.1f}" for seconds in (result.wall, result.cpu)]
            line = ROW.format(case.name, name, value, case.unit, f"{ratio:.2f}x", *times, target)
            print(line.rstrip(), flush=True)


def main() -> int:
    arguments = parse_arguments()
    if arguments.pin:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    signal.signal(signal.SIGALRM, give_up)
    failed = False
    with contextlib.ExitStack() as stack:
        # Most runners hide /tmp.
        files = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        files.chmod(0o755)
        cases.prepare(files)
        chosen = [runners.start(name, files, stack) for name in arguments.runners]
        if not arguments.json:
            print(
                ROW.format("case", "runner", "median", "", "ratio", "wall ms", "CPU ms", "target")
            )
        for case in arguments.cases:
            results = measure(case, chosen, arguments.rounds, files)
            failed |= bool(arguments.runners.keys() - results.keys() - runners.PEERS.keys())
            if "native" in results:
                report(case, results, arguments.json)
    return int(failed)


sys.exit(main())
