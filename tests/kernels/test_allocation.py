"""A view that repeats one number takes no memory, but a kernel that copies it cannot find enough."""

import numpy as np
import pytest

from mtlmnn import _kernels

# A copy needs 2**48 bytes, which no process can map. An index fills some bytes for each row and each column
# before it asks for that, and this shape keeps their sum small.
HUGE = _kernels.Rows(np.broadcast_to(np.float32(1), (2**27, 2**19)))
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
