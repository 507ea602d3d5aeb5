"""Benchmarks are pytest-benchmark groups: one group per job, with the peers in the same group.

Every library is held to one thread. Name our own entry ``fastinfer...`` (in the test's name or its
parameter), and the closing table gives each other entry's time as a multiple of ours.
"""

import contextlib
import os

for variable in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"
# The first two let XLA compile whole loops, which makes small JAX samplers several times faster.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_experimental_ynn_fusion_type= "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=10000000000 "
    "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
)

import pytest  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "all_cpus: a benchmark of several threads")


@pytest.fixture(autouse=True)
def one_cpu(request):
    """Pin every thread to one CPU, since some peers ignore the settings above."""
    if request.node.get_closest_marker("all_cpus") or not hasattr(os, "sched_setaffinity"):
        yield
        return
    cpus = os.sched_getaffinity(0)
    pin({max(cpus)})
    with threadpool_limits(1):
        yield
    pin(cpus)


def pin(cpus):
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):  # It has just ended.
            os.sched_setaffinity(int(thread), cpus)


def pytest_terminal_summary(terminalreporter, config):
    groups = {}
    for benchmark in config._benchmarksession.benchmarks:
        if benchmark.stats:
            groups.setdefault(benchmark.group, {})[benchmark.name] = benchmark.stats.median
    terminalreporter.section("median time, and as a multiple of fastinfer's")
    for group, times in groups.items():
        ours = next((time for name, time in times.items() if "fastinfer" in name), None)
        terminalreporter.write_line(str(group))
        for name, time in times.items():
            ratio = f"{time / ours:9.2f}x" if ours else ""
            terminalreporter.write_line(f"  {name:<66}{time * 1e3:13.4f} ms{ratio}")
