"""Running a script in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import mtlmnn


def run_python(script, **variables):
    """Run `script` with further environment variables, and return the `CompletedProcess`.

    The child imports the same mtlmnn as the tests do, and can import the modules in this folder.
    """
    path = os.pathsep.join([str(Path(mtlmnn.__file__).parents[1]), str(Path(__file__).parent)])
    return subprocess.run(
        [sys.executable, "-c", dedent(script)],
        env={**os.environ, "PYTHONPATH": path, **variables},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=300,
    )


def output_of(script, **variables):
    """Run `script` as `run_python` does, check that it succeeded, and return what it printed."""
    finished = run_python(script, **variables)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def kilobytes(figure):
    """Return one of Linux's figures for this process's memory, such as VmRSS, in kilobytes."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(figure + ":"))
