"""What all other processes of this pid namespace use, a sandbox's own processes included."""

import contextlib
import os
import resource
import time
from collections.abc import Callable, Collection

from harness.process import proportional_memory, stat_fields


def total(measure: Callable[[int], float], skipped: Collection[int] = ()) -> float:
    result = 0.0
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if pid != os.getpid() and pid not in skipped:
            with contextlib.suppress(OSError, ValueError):  # It has just ended.
                result += measure(pid)
    return result


def process_cpu(pid: int) -> float:
    """Its own time, exactly, and that of the children it has reaped, in whole ticks."""
    reaped = sum(map(int, stat_fields(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime((~pid << 3) | 2) + reaped  # The id that clock_getcpuclockid gives.


def reaped_cpu() -> float:
    """The time of the commands that the benchmark has run to their end."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def settled_cpu() -> float:
    """CPU seconds so far, once clean-up and warm-up behind the last command have stopped."""
    readings = [total(process_cpu)]
    for _ in range(100):
        time.sleep(0.01)
        readings.append(total(process_cpu))
        if len(readings) > 3 and abs(readings[-1] - readings[-4]) < 0.0003:
            break
    return readings[-1] + reaped_cpu()


def memory(skipped: Collection[int] = ()) -> float:
    return total(proportional_memory, skipped)
