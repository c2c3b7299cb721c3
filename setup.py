"""Builds the compiled kernels. Everything else is declared in pyproject.toml."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# No -ffast-math or -march=native: the first changes the importing process, the second its portability.
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden", "-Wno-psabi"]
if "-g" not in os.environ.get("CFLAGS", "").split():
    FLAGS.append("-g0")  # Python's own flags ask for debug data, which is most of the size and build time
if sys.platform == "win32":
    # MinGW-w64 aligns the stack to 16 bytes only, so aligned moves of wider vectors would crash.
    FLAGS += ["-Wa,-muse-unaligned-vector-move", "-DMS_WIN64"]


def compile_in_parallel(compile_files: Callable, sources: list[str], **options: Any) -> list[str]:
    """Call `compile_files` on each source in a pool of threads, and return the paths of the object files.

    The `--parallel` option of setuptools shares out whole extensions, and this package has only one.
    """
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = pool.map(lambda source: compile_files([source], **options), sources)
        return [path for paths in compiled for path in paths]


class BuildKernels(build_ext):
    """Translates the Cython source and compiles the kernels, with OpenMP where the compiler has it."""

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            raise CompileError(
                "mtlmnn needs the vector extensions of GCC or Clang. On Windows, use MinGW-w64."
            )
        compile_flags, link_flags = ["-fopenmp"], ["-fopenmp"]
        if sys.platform == "darwin":
            compile_flags, link_flags = ["-Xpreprocessor", "-fopenmp"], ["-lomp"]
        if not self.can_build_openmp(compile_flags, link_flags):
            if os.environ.get("MTLMNN_REQUIRE_OPENMP"):
                raise CompileError("MTLMNN_REQUIRE_OPENMP is set, but the compiler has no OpenMP.")
            warnings.warn("The compiler has no OpenMP, so mtlmnn will use one thread.", stacklevel=1)
            compile_flags, link_flags = [], []
        for extension in self.extensions:
            # Translating here, and not when this file is read, spares the work when only an sdist is made.
            (translated,) = cythonize([extension], include_path=["ext"], build_dir="build/cython")
            extension.sources = translated.sources
            extension.extra_compile_args += compile_flags
            extension.extra_link_args += link_flags
        self.compiler.compile = partial(compile_in_parallel, self.compiler.compile)
        super().build_extensions()

    def can_build_openmp(self, compile_flags: list[str], link_flags: list[str]) -> bool:
        """Return whether a tiny library that calls OpenMP compiles and links with these flags."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text("#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=compile_flags)
                self.compiler.link_shared_object(objects, "probe.so", folder, extra_postargs=link_flags)
            except (CompileError, LinkError):
                return False
        return True


kernels = Extension(
    "mtlmnn._kernels",
    sources=["ext/_kernels.pyx", *sorted(glob("ext/**/*.c", recursive=True))],
    depends=sorted(glob("ext/**/*.h", recursive=True)),
    include_dirs=["ext"],
    extra_compile_args=FLAGS,
)

setup(
    ext_modules=[kernels],
    cmdclass={"build_ext": BuildKernels},
    options={"build_ext": {"compiler": "mingw32"}} if sys.platform == "win32" else {},
)
