"""Writes figures into docs/benchmarks.md."""

import platform
import re
from importlib import metadata
from pathlib import Path

from mlc.system.machine import usable_cores

from . import machine

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def table(results, columns):
    """Markdown for columns given as {title: function of a result}."""
    rows = [["model", *columns], ["---", *["--:"] * len(columns)]]
    rows += [[result.name, *(cell(result) for cell in columns.values())] for result in results]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def figure(number, unit=""):
    """Three significant digits, and no exponent."""
    if number is None:
        return ""
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f}{unit}"


def setting(peak, *modules):
    """The machine, and the versions of the peers and of these modules."""
    known = metadata.packages_distributions()
    packages = [known[module][0] for module in ("numpy", "onnxruntime", "openvino", *modules)]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    return (
        f"{machine.describe()}, {usable_cores()} cores, with a measured peak of "
        f"{peak / 1e9:.0f} GFLOP/s. Python {platform.python_version()}, {versions}."
    )


def rewrite(page, section, parts):
    """Replace what lies between a section's two marks."""
    begin, end = f"<!-- {section}: begin -->", f"<!-- {section}: end -->"
    before, _, after = re.split(f"{begin}|{end}", page.read_text("utf-8"))
    page.write_text("\n\n".join([before + begin, *parts, end + after]), "utf-8")
