"""What the end-to-end tests, the conformance runners and the benchmark share."""

import os
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("KVMSBX_BUILD", TESTS.parent / "build")).resolve()
BIN = BUILD / "bin"

AS_USER = TESTS / "harness/as-user"
ISOLATE = TESTS / "harness/isolate"

# Every deadline is multiplied by this. The rig sets it, since it emulates the processor.
SLOWDOWN = int(os.environ.get("KVMSBX_TEST_SLOWDOWN", "1"))

# Programs get this environment on both sides of a comparison, so that both find the system's tools.
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
}
