"""Options and output that all benchmark commands share."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

OUTPUT = Path(__file__).parent / "output"


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m bench.{name}", description=description)
    parser.add_argument("--data", type=Path, help="folder with the data files that bench/README.md lists")
    parser.add_argument("--output", type=Path, default=OUTPUT, help="where results go (bench/output)")
    return parser


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> str:
    """A Markdown section, or nothing when there are no rows."""
    rows = list(rows)
    if not rows:
        return ""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", *lines, "", *([note, ""] if note else [])])


def cell(value: float | None, spec: str = ".3g") -> str:
    return "–" if value is None else format(value, spec)


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def machine() -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
        "python": platform.python_version(),
        **{package: version(package) for package in ("numpy", "scipy", "scikit-learn")},
    }


def write_json(path: Path, content: Any) -> None:
    """Replace the file in one step, so that an interrupted run leaves no half-written result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.tmp")
    unfinished.write_text(json.dumps(content, indent=1), encoding="utf-8")
    unfinished.replace(path)


def save(folder: Path, name: str, results: Any) -> None:
    write_json(folder / f"{name}.json", {"machine": machine(), "results": results})


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))["results"]


def publish(folder: Path, name: str, results: Any, sections: Iterable[str]) -> None:
    """Write NAME.json and NAME.md, and print the tables."""
    save(folder, name, results)
    text = "\n".join(filter(None, sections))
    (folder / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
