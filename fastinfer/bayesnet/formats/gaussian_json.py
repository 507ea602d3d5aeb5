"""Linear-Gaussian networks in the JSON that pgmpy reads and writes."""

from __future__ import annotations

import json
import math
from typing import Any

from fastinfer.bayesnet.formats.declarations import broken
from fastinfer.bayesnet.gaussian.network import GaussianNetwork, Regression, checked_regression
from fastinfer.errors import FastinferError, FileFormatError, UnsupportedError, unknown_name

_INTERCEPT = "(Intercept)"


def parse(text: str) -> GaussianNetwork:
    """The network in an object with "nodes" and "cpds"."""
    try:
        document = json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise broken(error.lineno, f"the JSON is broken: {error.msg}.") from None
    except RecursionError:
        raise broken(1, "the JSON is nested too deeply.") from None
    try:
        nodes = dict.fromkeys(document["nodes"])
        families = [_regression(name, document["cpds"][name], nodes) for name in nodes]
    except FastinferError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FileFormatError(
            'a linear-Gaussian network needs "nodes", and "cpds" with the "parents", '
            f'"coefficients" and positive "variance" of each; this one fails at {error}.'
        ) from None
    return GaussianNetwork.from_families(families)


def _regression(name: str, entry: Any, nodes: dict[str, None]) -> Regression:
    terms = {term: _only(value) for term, value in entry["coefficients"].items()}
    for parent in entry["parents"]:
        if parent not in nodes:
            raise unknown_name("variable", parent, nodes)
    if extra := terms.keys() - {_INTERCEPT, *entry["parents"]}:
        raise FileFormatError(f"{name!r} has a coefficient for {min(extra)!r}, which is no parent.")
    slopes = {parent: terms[parent] for parent in entry["parents"]}
    return checked_regression(name, terms[_INTERCEPT], slopes, math.sqrt(_only(entry["variance"])))


def _only(value: Any) -> Any:
    [number] = value if isinstance(value, list) else [value]
    return number


def render(network: GaussianNetwork) -> str:
    """The text of a JSON file."""
    cpds = {}
    for family in network.families:
        if family.sd == 0:
            raise UnsupportedError(f"{family.name!r} is fixed by do(), which no file can hold.")
        slopes = {str(parent): [slope] for parent, slope in family.coefficients.items()}
        cpds[str(family.name)] = {
            "coefficients": {_INTERCEPT: [family.intercept], **slopes},
            "variance": [family.sd * family.sd],
            "parents": list(slopes),
        }
    arcs = [[str(parent), str(child)] for parent, child in network.dag.edges]
    return json.dumps({"nodes": list(cpds), "arcs": arcs, "cpds": cpds}, indent=1) + "\n"
