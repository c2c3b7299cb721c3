"""Run one `mtlmnn` command line, and report its time and peak memory."""

import json
import sys
import time

from bench.processes import peak_megabytes
from mtlmnn._cli import main

if __name__ == "__main__":
    start = time.perf_counter()
    if status := main(json.loads(sys.argv[1])["arguments"]):
        sys.exit(status)
    print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": peak_megabytes()}))
