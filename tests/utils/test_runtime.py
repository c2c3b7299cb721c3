import os
import sys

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
