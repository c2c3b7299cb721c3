"""A released commit, built in an environment of its own with this one's versions of everything else."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from bench.processes import CHECKOUT
from bench.report import progress


def prepare(commit: str, folder: Path) -> Path:
    """Builds it unless that has been done. Modules run from the folder returned import that mtlmnn."""
    root = folder.resolve() / commit
    receipt, pins = root / "installed.txt", root / "constraints.txt"
    wanted = "\n".join(
        sorted({f"{own.name}=={own.version}" for own in distributions() if own.name != "mtlmnn"})
    )
    if not receipt.exists() or receipt.read_text() != wanted:
        progress(f"Building {commit} in {root}")
        subprocess.run([sys.executable, "-m", "venv", "--clear", root], check=True)
        pins.write_text(wanted)
        source = root / "source.tar"
        subprocess.run(["git", "archive", "--prefix=source/", "-o", source, commit], cwd=CHECKOUT, check=True)
        install = [root / "bin" / "python", "-m", "pip", "install", "--quiet", "--constraint", pins]
        subprocess.run([*install, f"mtlmnn[dask] @ {source.as_uri()}"], check=True)
        # In the checkout itself, its own package would hide the installed one.
        (root / "bench").symlink_to(CHECKOUT.resolve() / "bench")
        receipt.write_text(wanted)
    return root
