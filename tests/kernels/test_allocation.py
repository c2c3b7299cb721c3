"""Views that repeat one number are huge to a kernel, at no cost to the test."""

import numpy as np
import pytest

from mtlmnn import _kernels

HUGE = _kernels.Rows(np.broadcast_to(np.float32(1), (2**30, 2**18)))
ONE_ROW = _kernels.Rows(HUGE.array[:1])
NO_PAIRS = (np.empty(0, np.int32), np.zeros(1, np.intp), np.empty(0, np.int32))


@pytest.mark.parametrize(
    "call",
    [
        lambda: _kernels.open_indexes([_kernels.Index(ONE_ROW), _kernels.Index(HUGE)], 2),
        lambda: _kernels.PairBatch([_kernels.Pairs(HUGE, 0, *NO_PAIRS)], np.float32, 2),
        lambda: _kernels.map_rows([_kernels.Rows(HUGE.array[:0])], [HUGE.array], 2),
    ],
    ids=["index", "pairs", "product"],
)
def test_a_failed_allocation_raises_memory_error(call):
    with pytest.raises(MemoryError, match=r"(could not|Unable to) allocate"):
        call()
