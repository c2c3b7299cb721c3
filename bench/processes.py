"""Fresh processes for measurements. Peers' environments import this, so it uses the standard library only."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parent.parent


def thread_settings(n_threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(n_threads))


def run_worker(
    module: str, request: dict[str, Any], n_threads: int, python: str | Path = sys.executable
) -> dict[str, Any]:
    """Run a module that takes a JSON request and prints a JSON answer last, and add its `status`."""
    process = subprocess.run(
        [python, "-m", module, json.dumps(request)],
        cwd=CHECKOUT,
        env=os.environ | thread_settings(n_threads),
        capture_output=True,
        text=True,
    )
    if process.returncode == -signal.SIGALRM:
        return {"status": "time limit"}
    if process.returncode != 0:
        print(process.stderr, file=sys.stderr)
        return {"status": "failed", "exit_code": process.returncode, "stderr": process.stderr[-2000:]}
    return {"status": "done", **json.loads(process.stdout.splitlines()[-1])}


def limit_time(seconds: float) -> None:
    """End this process after so long, even inside compiled code. Zero lifts the limit."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def peak_megabytes() -> float:
    """This process's peak resident memory. `getrusage` would count its parent's peak too."""
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kibibytes) * 1024 / 1e6
