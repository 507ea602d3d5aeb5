"""Builds the kernels: a binding per family, linked to that family's C once per instruction set.

FASTINFER_BUILD=strict turns warnings into errors. FASTINFER_BUILD=sanitize adds AddressSanitizer
and UBSan, and builds the AVX-512 target from plain 64-byte vectors so that any AVX2 CPU runs it.
"""

import os
import platform
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

MODE = os.environ.get("FASTINFER_BUILD", "release")
BINDINGS = Path("fastinfer/_kernels")
SOURCES = Path("csrc")
MEMORYVIEW_MODULE = "fastinfer._kernels._memoryview"

AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
COMMON = ["-g0", "-fno-math-errno", "-ffp-contract=off"]
KERNEL = ["-std=c11", "-O3", "-fvisibility=hidden", "-fno-wrapv", "-Wall", "-Wextra", "-Wno-psabi"]
BINDING = ["-O2"]
LINK = []

if MODE == "strict":
    COMMON.append("-Werror")
elif MODE == "sanitize":
    LINK = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    COMMON += [*LINK, "-O1", "-g1", "-DFI_EMULATED_AVX512"]
    AVX512 = [*AVX2, "-DFI_VECTOR_BYTES=64"]

OPTIONS = {"bdist_wheel": {"py_limited_api": "cp311"}}
PLATFORM = sysconfig.get_platform()
if sys.platform == "darwin":
    # The targets differ by CPU, so there is no universal build.
    PLATFORM = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
elif sys.platform == "win32":
    # MSVC has no vector extensions, and MinGW does not align its stack for AVX (GCC bug 54412).
    OPTIONS["build_ext"] = {"compiler": "mingw32"}
    KERNEL.append("-Wa,-muse-unaligned-vector-move")
    LINK.append("-static")

TARGETS = {"baseline": []}
if PLATFORM.endswith(("x86_64", "amd64")):
    TARGETS |= {"avx2": AVX2, "avx512": AVX512}


def family_files(name, pattern):
    """List the files in csrc/ that belong to the binding of this module name."""
    return sorted(map(str, (SOURCES / name.rpartition(".")[2]).rglob(pattern)))


def binding(name, sources):
    """Describe one extension module on the stable ABI of Python 3.11."""
    shared_headers = family_files("simd", "*.h") + family_files("core", "*.h")
    return Extension(
        name,
        sources,
        include_dirs=[str(SOURCES)],
        depends=family_files(name, "*.[ch]") + shared_headers,
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        libraries=["m"] if os.name == "posix" else [],
        extra_compile_args=BINDING + COMMON,
        extra_link_args=LINK,
    )


class BuildForEachTarget(build_ext):
    """Compiles a family's C files once per target before linking its binding."""

    def finalize_options(self):
        """Build the families side by side."""
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def run(self):
        """Keep an editable install's work, which pip would otherwise redo in a new folder."""
        if self.editable_mode:
            usual = build(self.distribution)
            usual.ensure_finalized()
            self.build_lib, self.build_temp = usual.build_lib, usual.build_temp
        super().run()

    def build_extension(self, ext):
        """Build one family, if any of its files changed."""
        built = self.get_ext_fullpath(ext.name)
        if not (self.force or newer_group(ext.sources + ext.depends, built)):
            return
        for target, flags in TARGETS.items():
            ext.extra_objects += self.compiler.compile(
                family_files(ext.name, "*.c"),
                output_dir=str(Path(self.build_temp, target)),
                macros=[("FI_TARGET", target)],
                include_dirs=ext.include_dirs,
                extra_postargs=KERNEL + COMMON + flags,
            )
        super().build_extension(ext)


extensions = [binding(MEMORYVIEW_MODULE, [])] + [
    binding(f"fastinfer._kernels.{path.stem}", [str(path)])
    for path in sorted(BINDINGS.glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        shared_utility_qualified_name=MEMORYVIEW_MODULE,
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "auto_pickle": False,
            "autotestdict": False,
        },
    ),
    cmdclass={"build_ext": BuildForEachTarget},
    options=OPTIONS,
)
