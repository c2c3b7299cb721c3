# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""The compiled kernels. They check shapes and types, but callers must keep row numbers in range.

An *anchor* is a row whose neighbourhood the loss looks at. Its *targets* are the rows of its class that
should be near it, and its *partners* are the rows that it is paired with, such as possible impostors. Its
*reach* is one plus the squared distance to its farthest target, or 0 if it has none. A *position* is a row's
number within a `Rows`. A function that takes a list of *jobs* shares its `threads` among all of them.
"""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport INT32_MAX, int32_t, uint64_t

cimport native as c
from native cimport idx

import numpy as np


cdef extern from "Python.h":
    # Declared without `except`, so that the exception stays pending until the kernel has returned.
    int PyErr_CheckSignals()


cdef const c.Build *build = c.runnable_build(0)


def runnable_builds():
    """Return the names of the instruction sets whose kernels this CPU can run, fastest first."""
    names = []
    while c.runnable_build(len(names)):
        names.append(c.runnable_build(len(names)).name.decode())
    return names


def current_build():
    """Return the name of the instruction set in use."""
    return build.name.decode()


def use_build(name):
    """Make the whole process use the kernels for `name`, which is one of `runnable_builds()`."""
    global build
    build = c.runnable_build(runnable_builds().index(name))


def openmp_threads():
    """Return OpenMP's default number of threads, or 0 if the kernels were built without it."""
    return c.openmp_threads()


cdef int interrupted() noexcept nogil:
    with gil:
        return PyErr_CheckSignals() != 0


cdef c.Team new_team(int threads) noexcept:
    cdef c.Team team
    team.threads, team.status, team.next_poll = max(threads, 1), c.STATUS_OK, 0
    team.interrupted = interrupted
    return team


cdef int check(c.Team *team) except -1:
    """Raise the exception for a kernel that ran out of memory or was interrupted."""
    if team.status == c.STATUS_NO_MEMORY:
        raise MemoryError("mtlmnn could not allocate working memory")
    return -1 if team.status == c.STATUS_INTERRUPTED else 0


cdef void *address(array, dtype, tuple shape) except? NULL:
    """Return a pointer to the data of a C-contiguous array, which the caller keeps alive."""
    cdef Py_buffer view
    flags = array.flags
    if array.dtype != dtype or array.shape != shape or not (flags.c_contiguous and flags.aligned):
        raise TypeError(
            f"expected contiguous {np.dtype(dtype)} of shape {shape}, got {array.dtype} of {array.shape}"
        )
    PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
    PyBuffer_Release(&view)
    return view.buf


cdef void *zeroed(list owner, idx count, size_t size) except? NULL:
    """Return zeroed memory for `count` C structures, which lives as long as the list `owner`."""
    words = np.zeros(count * size // sizeof(double) + 1)
    owner.append(words)
    return address(words, np.float64, words.shape)


cdef class Rows:
    """A view of `array[index] - centre` that the kernels read without making a copy.

    `array` is a float32 or float64 matrix with any strides. `index`, of shape (n_rows,), defaults to all
    rows, and `centre`, of shape (n_features,), to zero.
    """

    cdef c.Rows rows
    cdef readonly object array, index, centre

    def __init__(self, array, index=None, centre=None):
        cdef Py_buffer view
        if array.ndim != 2 or array.dtype not in (np.float32, np.float64):
            raise TypeError(f"expected a float32 or float64 matrix, got {array.dtype} of {array.shape}")
        self.array, self.index, self.centre = array, index, centre
        PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
        self.rows = c.Rows(<const char *>view.buf, view.strides[0], view.strides[1], view.shape[0],
                           view.shape[1], view.itemsize == sizeof(double), NULL, NULL)
        PyBuffer_Release(&view)
        if index is not None:
            self.rows.n = len(index)
            self.rows.index = <const idx *>address(index, np.intp, (self.rows.n,))
        if centre is not None:
            self.rows.centre = <const double *>address(centre, np.float64, (self.rows.d,))
        if self.rows.n >= INT32_MAX:
            raise ValueError(f"{self.rows.n} rows are too many: the limit is {INT32_MAX - 1}")

    def __len__(self):
        return self.rows.n


include "products.pxi"
include "sparse.pxi"
include "dense.pxi"
include "similarity.pxi"
include "neighbours.pxi"
include "impostors.pxi"
include "gradient.pxi"
include "mapped.pxi"
