"""Prints the man page: man_page.py BESPOKE COMMANDS_MD

The commands come from the program's own help, the rest from the manual's tables.
"""

import re
import subprocess
import sys
from pathlib import Path


def escaped(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("`", "")


def ask(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def listed(help_text: str, heading: str) -> list[str]:
    section = re.search(rf"^{heading}:\n((?:  .*\n)*)", help_text, re.MULTILINE)
    return section[1].splitlines() if section else []


def print_entry(name: str, text: str) -> None:
    print(f".TP\n.B {escaped(name)}\n{escaped(text)}")


def print_options(lines: list[str]) -> None:
    for line in lines:
        option = re.fullmatch(r"  (--\S+(?: -\w)?(?: [A-Z]\S*| [a-z]+\|\S+)?) +(.*)", line)
        if not option:
            sys.exit(f"man_page.py: cannot read this line of the help: {line}")
        print_entry(option[1], option[2])


def print_command(command: list[str], common: list[str]) -> None:
    help_text = ask(*command, "--help")
    for line in listed(help_text, "Commands"):
        print_command([*command, line.split()[0]], common)
    if listed(help_text, "Commands"):
        return
    usage, _, description = help_text.partition("\nOptions:")[0].partition("\n\n")
    print(f".SS {escaped(usage.removeprefix('Usage: '))}")
    summary, _, details = description.partition("\n")
    print(f"{escaped(summary)}\n.PP")
    for line in filter(None, details.splitlines()):
        print(escaped(line))
    print_options([line for line in listed(help_text, "Options") if line not in common])


def print_table(manual: str, heading: str) -> None:
    section = manual.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| (.*) \|$", section, re.MULTILINE)[1:]
    if not rows:
        sys.exit(f"man_page.py: the manual has no table under '{heading}'")
    print(f".SH {heading.upper()}")
    for name, text in rows:
        print_entry(name, re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text))


def main(program: str, manual: str) -> None:
    help_text = ask(program, "--help")
    common = listed(help_text, "Options")
    print(f'.TH BESPOKE 1 "" "{ask(program, "--version").strip()}"\n.nh\n.ad l')
    print(f".SH NAME\nbespoke \\- {help_text.splitlines()[2].rstrip('.').lower()}")
    print(".SH SYNOPSIS\n.B bespoke\n.I COMMAND\n.RI [ OPTIONS ]\n.SH COMMANDS")
    print_command([program], common)
    print(".SH OPTIONS")
    print_options(common)
    for heading in "Exit codes", "Environment":
        print_table(Path(manual).read_text(encoding="utf-8"), heading)


if __name__ == "__main__":
    main(*sys.argv[1:])
