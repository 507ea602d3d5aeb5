"""The last resort: NUTS, lengthened or tightened until it passes or the budget ends."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from fastinfer.arguments import Array
from fastinfer.check import Check
from fastinfer.diagnostics import diagnose
from fastinfer.errors import LimitError
from fastinfer.inference.automatic.aim import Aim, Precision, checked_names, element_label
from fastinfer.inference.automatic.bridge import bridge_evidence
from fastinfer.inference.integration import Landscape
from fastinfer.inference.integration.pareto import smooth
from fastinfer.inference.mcmc import ChainPosterior, sample
from fastinfer.inference.mcmc.verdict import DRAWS_PER_STRAY_DIVERGENCE, LEAST_E_BFMI
from fastinfer.model import Model

_CHAINS = 4
_MOST_CHAINS = 8
_WARMUP, _FIRST_DRAWS, _BATCH = 500, 1000, 50
_BRIEF_MEMORY = _BATCH / 12  # Draws per effective one, up to which batch means are fair.
_TIGHTER = (0.95, 0.99)
_MOST_GROWTH = 4
_LONG_DRAWS = 8000
_HOPELESS_R_HAT = 1.3
_NEGLIGIBLE_LOG_MASS = 9.0
# Squared deviations with this Pareto shape have no usable mean, so the sd cannot be trusted.
_HEAVIEST_SHAPE = 0.7
_BENIGN_SHAPE = 0.55
_SUSPECT_KURTOSIS = 12.0


def by_chains(
    model: Model, land: Landscape | None, aim: Aim, *, persist: bool = True
) -> ChainPosterior:
    """Return the first run that passes, or else the last one, with its reasons."""
    began, options = time.monotonic(), {"warn": False, **aim.workers}
    run = _first_run(model, _starts(model, land), aim)
    chains = len(run.points)
    spent = made = chains * run.points.shape[1]
    earlier_error = math.inf
    while True:
        verdict, seconds_each = run.check, (time.monotonic() - began) / made
        growth = _judge(run, aim)
        length, target = run.points.shape[1], _tighter_target(run, verdict)
        if run.check.passed or not persist or (not target and _is_hopeless(run, verdict)):
            return run
        afresh = target is not None or _has_freak(run.check, earlier_error)
        earlier_error = math.inf if afresh else run.check.figures["sd_mcse"]
        room = int(min(aim.max_draws - spent, (aim.deadline - time.monotonic()) / seconds_each))
        more = length if afresh else max(math.ceil(length * (growth - 1)), length // 4)
        if (more := min(more, room // chains)) < max(length // 4, 1):
            ended = f"the budget ended after {spent:,} draws; raise max_draws or max_seconds"
            return _given_up(run, ended)
        began, made = time.monotonic(), chains * more
        try:
            run = (
                run.rerun(more, target_accept=target, **options)
                if afresh
                else run.extend(more, **options)
            )
        except LimitError:
            return _given_up(run, "more draws would not fit in memory")
        spent += made


def _first_run(model: Model, starts: list[dict[str, Any]] | None, aim: Aim) -> ChainPosterior:
    """Size the run by batch means before checking it, since a check costs a third of a run."""
    chains = len(starts) if starts else _CHAINS
    length = max(min(_FIRST_DRAWS, aim.max_draws // chains), 4)
    warmup = _WARMUP if model.compile().has_gradient else 2 * _WARMUP
    run = sample(
        model, length, warmup, chains, init=starts, rng=aim.rng, check=False, **aim.workers
    )
    if length < _FIRST_DRAWS or np.sum(run.sample_stats.get("diverging", 0)) > 1:
        return run.checked(aim.threads)
    excess = _by_batch_means(_checked_values(run, aim.threads)).error / aim.accuracy
    wanted = min(int(length * _growth(excess)), aim.max_draws // chains)
    if not 1 < excess < math.inf or wanted <= length:
        return run.checked(aim.threads)
    return run.extend(wanted - length, warn=False, **aim.workers)


def _checked_values(run: ChainPosterior, threads: int | None) -> Array:
    """Return the draws of the elements that the aim covers, as (chain, draw, element)."""
    parts = (run.density.values(name, run.points, threads) for name in checked_names(run.model))
    return np.concatenate([part.reshape(*run.points.shape[:2], -1) for part in parts], axis=2)


@np.errstate(all="ignore")
def _by_batch_means(values: Array) -> Precision:
    batches = values[:, values.shape[1] % _BATCH :] - values.mean(axis=(0, 1))
    batches = batches.reshape(-1, _BATCH, values.shape[2])
    squares = np.einsum("bdi,bdi->bi", batches, batches) / _BATCH
    variance = squares.mean(axis=0)
    scatter = [batches.mean(axis=1).var(axis=0) / variance, (squares / variance).var(axis=0) / 4]
    return Precision(*np.sqrt(np.nan_to_num(scatter) / len(batches)))


def _growth(excess: float) -> float:
    """Errors fall as the root of the draws, but a large one is often luck that fades sooner."""
    excess = min(excess, _MOST_GROWTH)
    return min(1.2 * excess * min(excess, 1.3), _MOST_GROWTH)


def _has_freak(check: Check, earlier_error: float) -> bool:
    """Whether one far excursion, in a tail that is not too heavy, made a longer run worse.

    Diluting it could take a hundred times the draws of a fresh run.
    """
    return bool(check.sd_mcse > 1.5 * earlier_error and check.tail_shape < _BENIGN_SHAPE)


def _starts(model: Model, land: Landscape | None) -> list[dict[str, Any]] | None:
    """Start on each of several peaks: R-hat then shows if the chains cannot pass between them."""
    if land is None:
        return None
    masses = np.array(
        [p.value + f.log_volume for p, f in zip(land.peaks, land.frames, strict=True)]
    )
    heavy = [at for at in np.argsort(-masses) if masses[at] > masses.max() - _NEGLIGIBLE_LOG_MASS]
    if heavy == [0]:
        return None
    count, density = min(max(len(heavy), _CHAINS), _MOST_CHAINS), model.compile()
    return [density.constrain(land.peaks[at].point) for at in np.resize(heavy, count)]


def _diverges(run: ChainPosterior, verdict: Check) -> bool:
    stray = max(run.points.shape[0] * run.points.shape[1] // DRAWS_PER_STRAY_DIVERGENCE, 1)
    return bool(verdict.figures.get("divergences", 0) > stray)


def _tighter_target(run: ChainPosterior, verdict: Check) -> float | None:
    tighter = (target for target in _TIGHTER if target > (run.settings.target_accept or 0))
    return next(tighter, None) if _diverges(run, verdict) else None


def _is_hopeless(run: ChainPosterior, verdict: Check) -> bool:
    """Whether what is wrong is something that more draws do not mend."""
    figures, is_long = verdict.figures, run.points.shape[1] >= _LONG_DRAWS
    is_stuck = not figures.get("r_hat", math.inf) < _HOPELESS_R_HAT
    is_slow = figures.get("e_bfmi", 1) < 0.8 * LEAST_E_BFMI
    return is_slow or (is_long and (is_stuck or _diverges(run, verdict)))


def _given_up(run: ChainPosterior, reason: str) -> ChainPosterior:
    run.check = Check.of([*run.check.reasons, reason], **run.check.figures)
    return run


@np.errstate(all="ignore")
def _judge(run: ChainPosterior, aim: Aim) -> float:
    """Add the aim's demands to the run's own check; return by how much the run should grow."""
    model, values = run.model, _checked_values(run, aim.threads)
    flat = values.reshape(-1, values.shape[2])
    means = flat.mean(axis=0)
    squares = np.square(centred := flat - means, out=centred)
    sd = np.sqrt(squares.mean(axis=0))
    errors = _monte_carlo_errors(run, values, sd, aim.threads)
    precision = Precision(*np.where(sd <= 1e-13 * abs(means), 0, errors / sd))
    others, (shape, heaviest) = list(run.check.reasons), _heaviest_tail(squares, sd)
    if shape > _HEAVIEST_SHAPE:
        others.append(
            f"the tails of {element_label(model, heaviest)} are too heavy for its sd to be found "
            f"(Pareto shape {shape:.2f}); rely on its quantiles"
        )
    reasons = [*others, *precision.shortfall(model, aim.accuracy)]
    excess = precision.error / aim.accuracy
    if aim.evidence:
        run.log_evidence, error = bridge_evidence(run.density, run.points, aim.rng, aim.threads)
        run.log_evidence_error, excess = error, max(excess, error / (2 * aim.accuracy))
        if not error <= 2 * aim.accuracy:
            reasons.append(f"the log evidence is known only to {error:.2g}")
    run.check = Check.of(reasons, **run.check.figures, **precision.figures, tail_shape=shape)
    return max(_growth(excess), 2 if others else 1)


def _monte_carlo_errors(
    run: ChainPosterior, values: Array, sd: Array, threads: int | None
) -> Array:
    """Return those of the means and of the sds. The run's own check has the unknowns' already.

    Batch means serve for a derived element that forgets its past in a small part of a batch.
    """
    assert run.diagnosis
    own = np.array([run.diagnosis.mcse_mean, run.diagnosis.mcse_sd])
    derived = values[..., own.shape[1] :]
    errors = np.full((2, derived.shape[2]), np.inf)
    if derived.size and derived.shape[1] >= _FIRST_DRAWS:
        errors[:] = _by_batch_means(derived)
    is_slow = errors.max(axis=0) ** 2 * math.prod(derived.shape[:2]) > _BRIEF_MEMORY
    errors *= sd[own.shape[1] :]
    found = diagnose(derived[..., is_slow], threads=threads)
    errors[:, is_slow] = found.mcse_mean, found.mcse_sd
    return np.hstack([own, errors])


def _heaviest_tail(squares: Array, sd: Array) -> tuple[float, int]:
    """Return the largest Pareto shape of the squared deviations, and its element."""
    kurtosis = np.einsum("ij,ij->j", squares, squares) / len(squares) / sd**4
    suspects = np.flatnonzero(kurtosis > _SUSPECT_KURTOSIS).tolist()
    shapes = ((smooth(np.log(squares[:, at]))[1], at) for at in suspects)
    return max((each for each in shapes if math.isfinite(each[0])), default=(0.0, 0))
