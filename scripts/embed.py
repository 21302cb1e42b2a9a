"""Writes the C file that holds the built-in formats and the build's identity.

Usage: embed.py OUTPUT INPUT...
Inputs named *.format are embedded. All inputs are hashed, so that a changed
generator never meets the kernels that an older one left in the cache.
"""

import hashlib
import sys
from pathlib import Path


def c_string(data: bytes) -> str:
    """As an array, because C promises string literals only up to 4,095 bytes."""
    return "(const char[]){" + "".join(f"'\\{byte:03o}'," for byte in data) + "0}"


def main(output: str, *inputs: str) -> None:
    digest = hashlib.sha256()
    entries = []
    for path in map(Path, inputs):
        data = path.read_bytes()
        digest.update(data)
        if path.suffix == ".format":
            entries.append(f'    {{"{path.stem}", {c_string(data)}}},\n')
    Path(output).write_text(
        '#include "runtime/base.h"\n'
        '#include "templates/format.h"\n\n'
        f'const char build_id[17] = "{digest.hexdigest()[:16]}";\n'
        "const format_source builtin_formats[] = {\n"
        f"{''.join(entries)}    {{NULL, NULL}},\n}};\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
