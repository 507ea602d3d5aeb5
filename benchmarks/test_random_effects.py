"""Mixed models beside glmmTMB and lme4, which run in an R process that waits between fits.

Put Rscript on the path, or name it in the environment variable RSCRIPT.
"""

import contextlib
import os
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fastinfer as fi

SHARED = {
    "cbpp": ("cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial"),
    "grouseticks": ("TICKS ~ C(YEAR) + cHEIGHT + (1|BROOD) + (1|INDEX) + (1|LOCATION)", "poisson"),
    "sleepstudy": ("Reaction ~ Days + (Days | Subject)", "gaussian"),
}
GROUPED = "y ~ x1 + x2 + (1 | g)", "poisson"
CROSSED = "y ~ x + (1 | subject) + (1 | item)", "binomial"


def grouped_counts(rows):
    rng = np.random.default_rng(0)
    g, (x1, x2) = rng.integers(rows // 20, size=rows), rng.normal(size=(2, rows))
    rate = np.exp(0.5 + 0.3 * x1 - 0.2 * x2 + rng.normal(0, 0.6, rows // 20)[g])
    return pd.DataFrame({"y": rng.poisson(rate), "x1": x1, "x2": x2, "g": g})


def crossed_answers():
    rng = np.random.default_rng(0)
    (subject, item), x = np.divmod(np.arange(300 * 25), 25), rng.normal(size=300 * 25)
    logit = 0.2 + 0.5 * x + rng.normal(0, 1.2, 300)[subject] + rng.normal(0, 0.8, 25)[item]
    return pd.DataFrame(
        {"y": rng.binomial(1, expit(logit)), "x": x, "subject": subject, "item": item}
    )


def our_fit(frame, formula, family, built):
    def build():
        return fi.Model.from_formula(formula, frame, family)

    def fit():
        result = fi.mle(model if built else build(), nodes=1)
        assert np.isfinite(result.cov).all()
        return result.loglik

    model = build()
    return fit


@contextlib.contextmanager
def r_fit(package, frame, formula, family, built, folder):
    if not (rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript"))):
        pytest.skip("needs R with glmmTMB and lme4")
    frame.to_csv(folder / "frame.csv", index=False)
    script, mode = Path(__file__).with_name("mixed_models.R"), "built" if built else "whole"
    command = [rscript, script, package, folder / "frame.csv", formula, family, mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:
        assert r.stdout.readline() == "ready\n"

        def fit():
            print(file=r.stdin, flush=True)
            return float(r.stdout.readline())

        yield fit


def compare(benchmark, library, frame, model, folder, *, built, rounds):
    ours = our_fit(frame, *model, built)
    expected = ours()
    with contextlib.ExitStack() as stack:
        if library == "fastinfer":
            fit, rounds = ours, max(5 * rounds, 10)
        else:
            fit = stack.enter_context(r_fit(library, frame, *model, built, folder))
        found = benchmark.pedantic(fit, rounds=rounds, warmup_rounds=int(rounds > 1))
    assert found == pytest.approx(expected, abs=0.05 if library == "lme4" else 1e-3)


@pytest.mark.parametrize("library", ["fastinfer", "glmmTMB", "lme4"])
@pytest.mark.parametrize("name", SHARED)
def test_small_models(benchmark, shared_data, tmp_path, name, library):
    benchmark.group = f"{name}, built model"
    frame = pd.read_csv(shared_data / "laplace" / f"{name}.csv")
    rounds = 3 if name == "grouseticks" else 9
    compare(benchmark, library, frame, SHARED[name], tmp_path, built=True, rounds=rounds)


@pytest.mark.parametrize("library", ["fastinfer", "glmmTMB"])
def test_many_groups(benchmark, tmp_path, library):
    benchmark.group = "Poisson, 100,000 rows in 5,000 groups, building included"
    compare(benchmark, library, grouped_counts(100_000), GROUPED, tmp_path, built=False, rounds=1)


@pytest.mark.parametrize("library", ["fastinfer", "glmmTMB", "lme4"])
def test_crossed(benchmark, tmp_path, library):
    benchmark.group = "crossed Bernoulli, 300 x 25, building included"
    compare(benchmark, library, crossed_answers(), CROSSED, tmp_path, built=False, rounds=2)


@pytest.mark.parametrize("rows", [100_000, 300_000, 1_000_000])
def test_fastinfer_scaling(benchmark, rows):
    benchmark.group = "Poisson in groups of 20, building included"
    fit = our_fit(grouped_counts(rows), *GROUPED, built=False)
    benchmark.pedantic(fit, rounds=2)
    tracemalloc.start()
    fit()
    print(f"{rows} rows: peak of {tracemalloc.get_traced_memory()[1] / rows:.0f} bytes a row")
    tracemalloc.stop()
