"""Measures a first tune on an empty cache, then warm starts on the result.

Usage: startup.py BESPOKE [MODEL.gguf]    (default: the built-in 1B shapes)
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

WARM_STARTS = 21


def tune(command: list[str], environment: dict[str, str]) -> tuple[float, Any]:
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, json.loads(done.stdout)


def main(bespoke: str, *model: str) -> None:
    command = [bespoke, "tune", "--json", *model]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"BESPOKE_CACHE": cache}
        seconds, report = tune(command, environment)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(
            f"\nFirst tune: {len(report['problems'])} problems in {seconds:.1f} s, "
            f"{report['compiled']} kernels compiled, {report['measured']} candidates timed; "
            f"the largest process peaked at {peak:.0f} MiB"
        )
        # With no worker to start, a warm start that needed the compiler would fail.
        environment["BESPOKE_WORKER"] = os.path.join(cache, "absent")
        warm = [tune(command, environment)[0] for _ in range(WARM_STARTS)]
        print(f"Warm start: {1000 * statistics.median(warm):.1f} ms for the whole process")


if __name__ == "__main__":
    main(*sys.argv[1:])
