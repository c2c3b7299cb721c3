"""Runs one case with whichever mtlmnn this process imports, taking a turn for each line that it reads."""

import json
import sys
import time
from pathlib import Path

from bench.processes import peak_megabytes
from bench.release.cases import CASES, LONG_CASES

_TURN_SECONDS = 0.1


def main() -> None:
    name, *data = sys.argv[1:]
    call, judge = (CASES | LONG_CASES)[name](Path(*data) if data else None)
    print("null", flush=True)
    for turn, _ in enumerate(sys.stdin):
        times: list[float] = []
        while sum(times) < _TURN_SECONDS:
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
        answer = {"seconds": min(times), "peak_mb": peak_megabytes()}
        if turn == 0:
            wrong, numbers = judge(result)
            answer |= {"wrong": None if wrong is None else wrong.tolist(), "numbers": numbers.tolist()}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
