"""A virtual environment for each set of peers that can live together."""

import subprocess
import sys
from pathlib import Path

from bench.report import progress

REQUIREMENTS = {
    "legacy": [
        "PyLMNN==1.6.4",
        "metric-learn==0.7.0",
        "numpy<2",
        "scipy==1.10.1",
        "scikit-learn==1.2.2",
        "six",
    ],
    "current": ["mlpack==4.8.0", "scikit-learn"],
}


def prepare(name: str, folder: Path, legacy_python: str) -> Path:
    """Set the environment up unless that has been done, and return its interpreter."""
    root = folder.resolve() / name
    python, receipt = root / "bin" / "python", root / "installed.txt"
    wanted = "\n".join(REQUIREMENTS[name])
    if not receipt.exists() or receipt.read_text() != wanted:
        progress(f"Setting up {root}")
        subprocess.run(
            [legacy_python if name == "legacy" else sys.executable, "-m", "venv", root], check=True
        )
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS[name]], check=True)
        receipt.write_text(wanted)
    return python
