#!/usr/bin/env bash
# Runs the twin harness under qemu: as a CPU without AVX, as Haswell, and cross-compiled for aarch64.
# Needs x86-64 Debian 12 with qemu-user, gcc-aarch64-linux-gnu and mmdebstrap.
# Usage: test_emulated.sh PYTHON, from a built checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
harness=(-m pytest -q -p no:cacheprovider tests/kernels/test_twins.py)
export OPENBLAS_NUM_THREADS=1
unset OPENBLAS_CORETYPE

qemu-x86_64 -cpu Nehalem "$python" "${harness[@]}"
# numpy's own AVX2 sort, which the twins use, crashes under qemu 7.2.
NPY_DISABLE_CPU_FEATURES=X86_V3 qemu-x86_64 -cpu Haswell,check=off "$python" "${harness[@]}" -k avx2

arm=$PWD/build/aarch64
if [ ! -d "$arm/packages" ]; then
    mkdir -p "$arm"
    mmdebstrap --quiet --variant=extract --architectures=arm64 \
        --include=python3.11,libstdc++6 bookworm "$arm/root"
    "$python" -m pip install --quiet --target "$arm/packages" --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
        lazy_loader narwhals numpy pillow pytest pytest-timeout scipy threadpoolctl tqdm
fi
_PYTHON_HOST_PLATFORM=linux-aarch64 CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
    "$python" setup.py -q build --build-lib "$arm/lib" --build-temp "$arm/objects"
cp -R tests conftest.py pyproject.toml "$arm/lib"
cd "$arm/lib"
PYTHONPATH=$arm/packages qemu-aarch64 -L "$arm/root" "$arm/root/usr/bin/python3.11" "${harness[@]}"
