"""Of the tests that pass natively for an ordinary user, counts those that pass in a sandbox.

The results directory keeps native.json (the baseline, reused by later runs), sandbox.json,
failures.txt, and each failure's output under native/ and sandbox/.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from conformance import cpython, ltp
from conformance.case import Case, Outcome
from harness import BUILD
from harness.daemon import private_daemon


class Record:
    """The latest outcome of each case on one side, saved as it arrives."""

    VERSION = 1

    def __init__(self, results: Path, side: str) -> None:
        self.side = side
        self.file = results / f"{side}.json"
        self.outputs = results / side
        self.outputs.mkdir(parents=True, exist_ok=True)
        saved = json.loads(self.file.read_text()) if self.file.exists() else {}
        cases = saved["cases"] if saved.get("version") == self.VERSION else {}
        self.outcomes = {name: Outcome(*fields) for name, fields in cases.items()}

    def failed(self, case: Case) -> bool:
        return case.name in self.outcomes and not self.outcomes[case.name].passed

    def run(self, cases: Sequence[Case], runner: Callable[[Case], Outcome], jobs: int) -> None:
        pool = ThreadPoolExecutor(jobs)
        try:
            running = {pool.submit(runner, case): case for case in cases}
            for done in as_completed(running):
                self._add(running[done].name, done.result())
        finally:
            pool.shutdown(cancel_futures=True)

    def _add(self, name: str, outcome: Outcome) -> None:
        self.outcomes[name] = outcome
        output = self.outputs / f"{name}.txt"
        if outcome.passed:
            output.unlink(missing_ok=True)
        else:
            output.write_text(outcome.output)
            print(f"{self.side}: {name}: {outcome.status}: {output}", file=sys.stderr)
        cases = {key: [o.passed, o.seconds, o.status] for key, o in sorted(self.outcomes.items())}
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps({"version": self.VERSION, "cases": cases}))
        draft.replace(self.file)


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add("names", nargs="*", metavar="NAME", help="only these tests; * and ? match")
    add("--failed", action="store_true", help="only tests that failed last time")
    add("--faster-than", type=float, metavar="SECONDS", help="only tests this quick natively")
    add("--native", action="store_true", help="measure the baseline again, and stop")
    add("--jobs", "-j", type=int, default=4, help="tests at once (default: %(default)s)")
    add("--results", type=Path, metavar="DIR", help="default: build/conformance/SUITE")

    parser = argparse.ArgumentParser(prog="tests/conformance/run", description=__doc__)
    suites = parser.add_subparsers(dest="suite", required=True)
    suites.add_parser("ltp", parents=[common], help=ltp.__doc__).add_argument(
        "--tree", type=Path, required=True, help="LTP's sources, built in place, readable by all"
    )
    suites.add_parser("cpython", parents=[common], help=cpython.__doc__).add_argument(
        "--quick", action="store_true", help="only the modules that CI runs"
    )
    return parser.parse_args()


def select(cases: list[Case], patterns: Sequence[str]) -> list[Case]:
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in cases):
            sys.exit(f"no test matches {pattern}")
    return [case for case in cases if any(fnmatchcase(case.name, p) for p in patterns or ["*"])]


def main() -> int:
    arguments = parse_arguments()
    suite: ModuleType
    if arguments.suite == "ltp":
        if not (arguments.tree / "runtest/syscalls").exists():
            sys.exit(f"{arguments.tree} is not an LTP source tree")
        suite, cases = ltp, ltp.cases(arguments.tree.resolve())
    else:
        suite, cases = cpython, cpython.cases()
        if arguments.quick:
            arguments.names += cpython.QUICK
    cases = select(cases, arguments.names)
    results = arguments.results or BUILD / "conformance" / arguments.suite
    native, sandbox = Record(results, "native"), Record(results, "sandbox")

    if arguments.native:
        unmeasured = [case for case in cases if native.failed(case) or not arguments.failed]
    else:
        unmeasured = [case for case in cases if case.name not in native.outcomes]
    native.run(unmeasured, lambda case: case.run(None, suite.NATIVE_TIMEOUT), arguments.jobs)
    passing = [case for case in cases if not native.failed(case)]
    print(f"{len(passing)} of {len(cases)} pass natively")
    if not passing or arguments.native:
        return int(not passing)

    def native_seconds(case: Case) -> float:
        return native.outcomes[case.name].seconds

    if arguments.faster_than:
        passing = [case for case in passing if native_seconds(case) < arguments.faster_than]
    chosen = [case for case in passing if sandbox.failed(case) or not arguments.failed]
    with private_daemon(unprivileged=True) as daemon:
        sandbox.run(
            chosen,
            lambda case: case.run(daemon, 45 + 8 * native_seconds(case)),
            arguments.jobs,
        )
        (results / "daemon.log").write_bytes(daemon.log.read_bytes())

    failures = [f"{name}: {o.status}\n" for name, o in sandbox.outcomes.items() if not o.passed]
    (results / "failures.txt").write_text("".join(sorted(failures)))
    judged = [case for case in passing if case.name in sandbox.outcomes]
    passed = sum(not sandbox.failed(case) for case in judged)
    print(f"{passed} of {len(judged)} pass in the sandbox ({passed / max(len(judged), 1):.1%})")
    # Tests that were asked for by name must all pass.
    required = 100 if arguments.names else suite.REQUIRED_PERCENT
    return int(not judged or passed * 100 < required * len(judged))


sys.exit(main())
