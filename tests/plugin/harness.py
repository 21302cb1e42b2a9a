"""What the plug-in's tests share. meson.build names the programs in the environment."""

import atexit
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

FULL = os.environ.get("BESPOKE_TEST_FULL") == "1"
PLAN_LINE = re.compile(r"bespoke: (pass \d|\d+ nodes|left to ggml)")
FOLDER = Path(tempfile.mkdtemp(prefix="bespoke plug-in "))
atexit.register(shutil.rmtree, FOLDER, ignore_errors=True)


def run(*command: str | Path, **variables: str | Path) -> subprocess.CompletedProcess[str]:
    """The command must succeed. Keywords are environment variables."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("BESPOKE_")}
    settings = {"BESPOKE_CACHE": FOLDER / "cache", "BESPOKE_BUDGET": "0", "BESPOKE_LOG": "plan"}
    settings |= {"BESPOKE_TIMING_LOCK": FOLDER / "lock", "POCL_CACHE_DIR": FOLDER / "pocl"}
    settings["OCL_ICD_VENDORS"] = "pocl.icd"
    environment |= {name: str(value) for name, value in (settings | variables).items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=800)
    if done.returncode:
        lines = [line for line in done.stdout.splitlines() if "FAIL" in line]
        lines += [line for line in done.stderr.splitlines() if not PLAN_LINE.match(line)]
        raise AssertionError("\n".join([f"status {done.returncode}", *lines]))
    return done
