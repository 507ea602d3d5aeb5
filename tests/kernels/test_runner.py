import _thread
import math
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import fastinfer as fi
from fastinfer._kernels.blas import one_blas_thread
from fastinfer._kernels.runner import Progress, run


@pytest.mark.parametrize("seconds", [0, math.inf])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order(threads, seconds):
    squares = run(lambda index, _: index**2, 20, seconds=seconds, threads=threads)
    assert squares == [index**2 for index in range(20)]


def test_a_short_job_stays_on_the_calling_thread():
    assert set(run(lambda *_: threading.get_ident(), 4, seconds=1e-5)) == {threading.get_ident()}


def test_an_error_stops_the_other_tasks():
    def task(index, control):
        if index == 1:
            raise ZeroDivisionError
        while not control.stopped:
            pass

    with pytest.raises(ZeroDivisionError):
        run(task, 50, seconds=math.inf, threads=2)


def test_ctrl_c_stops_the_tasks_and_is_raised():
    stopped = threading.Event()

    def task(_, control):
        _thread.interrupt_main()
        while not control.stopped:
            pass
        stopped.set()

    with pytest.raises(KeyboardInterrupt):
        run(task, 1, seconds=math.inf)
    assert stopped.wait(60)


@pytest.mark.parametrize(("show", "drawn"), [(True, True), (False, False), (None, False)])
def test_the_bar_is_drawn_when_asked_for(capsys, show, drawn):
    run(lambda _, control: control.advance(5), 2, seconds=0, progress=Progress("work", 10, show))
    assert ("10/10" in capsys.readouterr().err) == drawn


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_bad_thread_count_is_named(threads):
    with pytest.raises(fi.FastinferError, match="threads"):
        run(lambda *_: None, 1, seconds=0, threads=threads)


def test_the_last_holder_restores_the_blas_threads():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert blas_threads() == {1}
        assert blas_threads() == before
