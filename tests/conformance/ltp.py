"""The Linux Test Project's system call tests."""

import os
import re
import shlex
from pathlib import Path

from conformance.case import Case

REQUIRED_PERCENT = 92
NATIVE_TIMEOUT = 120

NEEDS_PRIVILEGE = re.compile(
    r"\.(needs_root|needs_device|mount_device|format_device|all_filesystems)\b|tst_require_root"
)
REPRODUCES_A_FLAW = re.compile(r'"CVE"|CVE-\d|fuzzy_sync|\.taint_check|\ba race\b')


def source_of(program: Path) -> str:
    """NAME_16 and NAME_64 are built from NAME.c; a few tests are made of a whole folder."""
    own = program.with_name(re.sub(r"_(16|64)$", "", program.name) + ".c")
    sources = [own] if own.exists() else program.parent.glob("*.c")
    return "".join(source.read_text(errors="replace") for source in sources)


def cases(tree: Path) -> list[Case]:
    """The entries of runtest/syscalls that an ordinary user can run safely."""
    built = (tree / "testcases/kernel/syscalls").rglob("*")
    programs = {path.name: path for path in built if path.is_file() and os.access(path, os.X_OK)}
    chosen = []
    for line in (tree / "runtest/syscalls").read_text().splitlines():
        match shlex.split(line, comments=True):
            case [name, program_name, *arguments] if program_name in programs:
                program = programs[program_name]
                source = source_of(program)
                if NEEDS_PRIVILEGE.search(source) or REPRODUCES_A_FLAW.search(source):
                    continue
                # The timer tests allow for a virtual machine's jitter, on both sides alike.
                env = {"PATH": f"{program.parent}:/usr/bin:/bin", "LTP_VIRT_OVERRIDE": "kvm"}
                chosen.append(Case(name, [program, *arguments], directory=program.parent, env=env))
    return chosen
