"""Measures spawnsafe beside the alternatives, and prints the tables of docs/performance.md.

Usage: python benchmarks/run.py [--write] [SECTION ...]
"""

import re
import sys
from pathlib import Path

import in_process
import whole_programs

SECTIONS = {
    "healthy": (
        "Healthy programs",
        whole_programs.starting_up,
        in_process.messages,
        whole_programs.small_tasks,
        whole_programs.workers,
        whole_programs.real_package,
    ),
    "diagnosis": ("Diagnosis", in_process.diagnosis),
    "repair": ("Repair", in_process.repair),
    "fast": (
        "Fast mode",
        whole_programs.loader,
        whole_programs.shapes,
        whole_programs.spares,
        whole_programs.untuned,
    ),
}
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def amount(value, unit):
    if unit != "s":
        return f"{value:,.0f} {unit}"
    scale, name = next(
        (pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if value >= pair[0]), (1e-9, "ns")
    )
    return f"{value / scale:.3g} {name}"


def table(title, *measures):
    lines = [
        f"## {title}",
        "",
        "| Measure | spawnsafe | Beside it, and the ratio of spawnsafe to that |",
        "|---|---|---|",
    ]
    print(*lines, sep="\n")
    for name, figures, *unit in (row for measure in measures for row in measure()):
        ours, unit = figures.pop("spawnsafe"), unit[0] if unit else "s"
        others = "; ".join(
            f"{other} {amount(value, unit)}, **{ours / value:.2f}x**" for other, value in figures.items()
        )
        lines.append(f"| {name} | {amount(ours, unit)} | {others} |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


def main(arguments):
    for section in [each for each in arguments if each != "--write"] or SECTIONS:
        text = table(*SECTIONS[section])
        if "--write" in arguments:
            old = re.compile(rf"^## {SECTIONS[section][0]}\n\n(\|.*\n)*\n?", re.MULTILINE)
            PAGE.write_text(old.sub(f"{text}\n\n", PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
