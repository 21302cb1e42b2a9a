"""Writes what the plug-in must know of a ggml source tree to recognise a host built from it.

Usage: host_facts.py GGML_FOLDER OUTPUT
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path


def find(pattern: str, path: Path) -> str:
    if not path.is_file():
        sys.exit(f"{path} is missing: is this a llama.cpp checkout?")
    match = re.search(pattern, path.read_text(encoding="utf-8"), re.DOTALL)
    if not match:
        sys.exit(f"{path} is of a version that the plug-in does not know")
    return match[1]


def version(ggml: Path) -> str:
    parts = ("MAJOR", "MINOR", "PATCH")
    return ".".join(find(rf"set\(GGML_VERSION_{p} (\d+)\)", ggml / "CMakeLists.txt") for p in parts)


def commit(ggml: Path) -> str:
    """Empty where ggml's own build would say "unknown"."""
    if not shutil.which("git"):
        return ""
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, cwd=ggml, capture_output=True, text=True).stdout.strip()


def names(ggml: Path, table: str) -> str:
    body = find(rf"\b{table}\[\w*\] = \{{(.*?)\}};", ggml / "src/ggml.c")
    return ", ".join(re.findall(r'"\w+"', body))


def main(ggml: Path, output: Path) -> None:
    text = f'#define BUILT_VERSION "{version(ggml)}"\n'
    text += f'#ifndef BUILT_COMMIT\n#define BUILT_COMMIT "{commit(ggml)}"\n#endif\n'
    for kind in ("OP", "UNARY_OP", "GLU_OP"):
        text += f"#define BUILT_{kind}S {names(ggml, f'GGML_{kind}_NAME')}\n"
    if not output.is_file() or output.read_text() != text:
        output.write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
