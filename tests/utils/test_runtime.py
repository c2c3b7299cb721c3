import os
import sys
import threading

import numpy as np
import pytest

import mtlmnn
from child import output_of, run_python
from mtlmnn import _kernels
from mtlmnn._utils import runtime

needs_openmp = pytest.mark.skipif(not _kernels.openmp_threads(), reason="built without OpenMP")


def test_subnormals_survive_the_import():
    smallest = np.array([1], np.uint64).view(np.float64)
    assert (smallest * 2).view(np.uint64).tolist() == [2]
    assert (np.array([1], np.uint32).view(np.float32) * 2).view(np.uint32).tolist() == [2]
    assert sys.float_info.min / 2 > 0


def test_the_fastest_build_runs_unless_one_is_forced():
    builds = _kernels.runnable_builds()
    assert builds[-1] == "portable"
    assert _kernels.current_build() == (os.environ.get("MTLMNN_SIMD") or builds[0])


def test_show_config_prints_the_build_and_the_threads(capsys):
    mtlmnn.show_config()
    printed = capsys.readouterr().out
    assert f"instruction set: {_kernels.current_build()}" in printed
    assert f"threads: {runtime.thread_count()}" in printed


@needs_openmp
def test_the_environment_chooses_the_build_and_the_threads():
    printed = output_of("import mtlmnn; mtlmnn.show_config()", MTLMNN_SIMD="portable", OMP_NUM_THREADS="3")
    assert "instruction set: portable" in printed
    assert "threads: 3" in printed


def test_a_build_that_cannot_run_is_refused_with_the_choices():
    finished = run_python("import mtlmnn", MTLMNN_SIMD="mmx")
    assert finished.returncode == 1
    assert "MTLMNN_SIMD=mmx" in finished.stderr
    assert ", ".join(_kernels.runnable_builds()) in finished.stderr


@needs_openmp
def test_n_jobs_reads_as_in_scikit_learn():
    allowed = runtime.thread_count(-1)
    assert [runtime.thread_count(n) for n in (None, 1, 3, -2, -999)] == [1, 1, 3, max(allowed - 1, 1), 1]
    for wrong in (0, 1.5, "2"):
        with pytest.raises(ValueError, match="n_jobs"):
            runtime.thread_count(wrong)


def test_counting_cores_is_silent_with_no_programs_on_the_path():
    finished = run_python("from mtlmnn._utils import runtime; print(runtime._physical_cores())", PATH="")
    assert int(finished.stdout) >= 1
    assert finished.stderr == ""


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_thread_map_keeps_the_order(threads):
    assert runtime.thread_map(str, range(40), threads) == list(map(str, range(40)))
    assert runtime.thread_map(str, [], threads) == []


def test_thread_map_keeps_the_order_when_items_finish_out_of_it():
    last_done = threading.Event()

    def work(item):
        if item == 0:
            assert last_done.wait(300)
        elif item == 3:
            last_done.set()
        return item

    assert runtime.thread_map(work, range(4), 2) == [0, 1, 2, 3]


def test_thread_map_raises_a_workers_error():
    caller, both_working = threading.current_thread(), threading.Barrier(2)

    def work(item):
        both_working.wait(300)
        if threading.current_thread() is not caller:
            raise KeyError("from a worker")

    with pytest.raises(KeyError, match="from a worker"):
        runtime.thread_map(work, range(2), 2)


def test_thread_map_works_after_the_main_thread_has_ended():
    printed = output_of("""
        import threading
        from mtlmnn._utils.runtime import thread_map

        def work():
            threading.main_thread().join()
            print(thread_map(abs, [-1, -2, -3], 2))

        threading.Thread(target=work).start()
    """)
    assert printed == "[1, 2, 3]"
