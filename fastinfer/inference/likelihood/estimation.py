"""`fi.mle` and `fi.posterior_mode`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastinfer.arguments import Array, choice, whole_number
from fastinfer.errors import InputError, InputTypeError, ModelError
from fastinfer.inference.likelihood.centring import centred
from fastinfer.inference.likelihood.fit import Fit
from fastinfer.inference.likelihood.maximum import maximize
from fastinfer.inference.likelihood.named_methods import bisect_score, hill_climb
from fastinfer.inference.likelihood.starts import given_start, guessed_start
from fastinfer.inference.likelihood.surface import Surface
from fastinfer.inference.likelihood.verdict import judge
from fastinfer.inference.likelihood.without_curvature import climb_by_gradients
from fastinfer.inference.peak import lbfgs
from fastinfer.model import Model
from fastinfer.seeding import as_generator

METHODS = ("newton", "lbfgs", "bisection", "hill_climbing")
_SPELLINGS = {"l-bfgs": "lbfgs", "bisect": "bisection", "hill_climb": "hill_climbing"}
_MOST_FOR_CURVATURE = 3000


def mle(
    model: Model,
    method: str = "newton",
    *,
    start: Mapping[str, Any] | None = None,
    starts: int | None = None,
    errors: str = "hessian",
    max_iterations: int = 1000,
    rng: Any = 0,
    nodes: int | None = None,
    reml: bool | Sequence[str] = False,
) -> Fit:
    """Fit a model by maximum likelihood. Of a `param`'s prior only the support counts.

    Parameters
    ----------
    model : Model
    method : {"newton", "lbfgs", "bisection", "hill_climbing"}
        How to get near the maximum. Newton steps on the exact Hessian then confirm it.
        Bisection, of the score, takes one unknown.
    start : dict, optional
        Starting values by name, in place of `init`.
    starts : int, optional
        1 for a single search, or the number of starts of each kind. By default 1 if the likelihood
        is known to have one maximum, and otherwise several.
    errors : {"hessian", "sandwich"}
        See `Fit.sandwich`.
    max_iterations : int
        For each search. L-BFGS may take 10 times as many steps, and hill climbing 100 times.
    rng : seed or Generator
        For hill climbing; nothing else is random.
    nodes : int, optional
        With latents, the Gauss-Hermite nodes for each: 1 is Laplace's method. By default as many
        as the answer needs.
    reml : bool or list of str
        With latents, whether to integrate the fixed effects out too; or their names.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> mu, sigma = m.param("mu"), m.param("sigma", lower=0)
    >>> y = m.observe("y", fi.dist.Normal(mu, sigma), [4.0, 6.0, 4.0, 6.0])
    >>> fit = fi.mle(m)
    >>> round(fit.estimate["mu"], 6), round(fit.se["mu"], 6), fit.check.passed
    (5.0, 0.5, True)
    """
    _require_model(model)
    choice("errors", errors, ("hessian", "sandwich"))
    options = {"method": method, "starts": starts, "max_iterations": max_iterations, "rng": rng}
    if model.latent_names:
        from fastinfer.inference.likelihood.random_effects import fit_random_effects

        fitter = functools.partial(fit_surface, values=start, **options)
        fit: Fit = fit_random_effects(model, nodes=nodes, reml=reml, fit=fitter)
    elif nodes is not None or reml:
        raise ModelError("nodes= and reml= are for models with an m.latent, and this has none.")
    else:
        density = model.compile(jacobian=False, priors=False)
        if density.traced and not (model.observations or model.factors):
            raise ModelError("The model has no likelihood to maximise; add one with m.observe.")
        fit = fit_surface(Surface(density), values=start, **options)
    fit = fit.sandwich() if errors == "sandwich" else fit
    fit.check.warn("mle")
    return fit


def posterior_mode(
    model: Model,
    method: str = "newton",
    *,
    start: Mapping[str, Any] | None = None,
    starts: int | None = None,
    max_iterations: int = 1000,
    rng: Any = 0,
) -> Fit:
    """Find the mode of the posterior density of the unknowns as written, with no Jacobian.

    The arguments are those of `mle`. Latents count as unknowns, and errors and profiles are those
    of the log posterior.

    Examples
    --------
    >>> import fastinfer as fi
    >>> m = fi.Model()
    >>> rate = m.param("rate", fi.dist.Gamma(1, 1))
    >>> y = m.observe("y", fi.dist.Poisson(rate), [0, 1, 0, 0])
    >>> round(fi.posterior_mode(m).estimate["rate"], 6)
    0.2
    """
    _require_model(model)
    surface = Surface(model.compile(jacobian=False))
    fit = fit_surface(
        surface, values=start, method=method, starts=starts, max_iterations=max_iterations, rng=rng
    )
    fit.check.warn("posterior_mode")
    return fit


def fit_surface(
    surface: Surface,
    start: Array | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    method: str = "newton",
    starts: int | None = None,
    max_iterations: int = 1000,
    rng: Any = 0,
) -> Fit:
    """Maximise a surface, with no warning: from `values` by name, or only from a point `start`."""
    method = choice("method", _SPELLINGS.get(str(method).lower(), method), METHODS)
    max_iterations = whole_number("max_iterations", max_iterations)
    further = None if starts is None else whole_number("starts", starts) - 1
    if not surface.dim:
        raise ModelError("The model has no free parameter to estimate; declare one with m.param.")
    chosen = values is not None or any(u.init is not None for u in surface.model.unknowns.values())

    def first_point(on: Surface) -> Array:
        if start is not None:
            return start
        return guessed_start(on) if values is None else given_start(on, values)

    def search(on: Surface, has_better: Callable[[], bool] | None = None) -> Fit | None:
        point, figures = first_point(on), {}
        if method != "newton":
            point, figures[f"{method}_steps"] = _approach(on, point, method, max_iterations, rng)
        maximum = maximize(
            on,
            point,
            further=further if start is None else 0,
            max_iterations=max_iterations,
            chosen=chosen,
            staged=start is None and method == "newton",
            has_better_coordinates=has_better,
        )
        if maximum is None:
            return None
        check = judge(on, maximum, **figures)
        return Fit(on, maximum.peak.point, maximum.peak, method=method, check=check)

    if surface.dim > _MOST_FOR_CURVATURE:
        point, drift, check = climb_by_gradients(surface, first_point(surface), 10 * max_iterations)
        return Fit(surface, point, None, method="lbfgs", check=check, drift=drift)
    better = functools.cache(lambda: centred(surface))
    fit = search(surface, (lambda: better() is not None) if start is None else None)
    fit = fit or search(better() or surface)
    assert fit is not None
    return fit


def _approach(
    surface: Surface, start: Array, method: str, max_iterations: int, rng: Any
) -> tuple[Array, int]:
    if method == "lbfgs":
        ascent = lbfgs(surface.value_and_grad, start, max_iterations=10 * max_iterations)
        return ascent.point, ascent.iterations
    if method == "hill_climbing":
        with np.errstate(all="ignore"):
            return hill_climb(surface, start, 100 * max_iterations, as_generator(rng))
    if surface.dim != 1:
        raise InputError(
            f"Bisection takes one unknown, but the model has {surface.dim}; use method='newton'."
        )
    return bisect_score(surface, start, max_iterations)


def _require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputTypeError(f"The first argument must be a fi.Model, not {type(model).__name__}.")
