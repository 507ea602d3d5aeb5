"""``fastinfer query``: the marginals of a Bayesian network, as a table or as JSON."""

import argparse
import json
import sys
import warnings
from typing import Any

from fastinfer import bayesnet
from fastinfer.errors import InferenceWarning, InputError

_METHODS = ("exact", "likelihood_weighting", "gibbs", "mean_field", "loopy")
_SAMPLING_METHODS = ("likelihood_weighting", "gibbs")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("network", metavar="NET", help="a BIF, XMLBIF, NET, XDSL, UAI or JSON file")
    parser.add_argument("-e", "--evidence", metavar="A=x", help="what was observed", **several)
    parser.add_argument("--do", metavar="A=x", help="what was set by intervention", **several)
    parser.add_argument(
        "-t", "--target", metavar="A", help="what to print (default: all)", **several
    )
    parser.add_argument("--method", choices=_METHODS, default="exact", help="default: exact")
    parser.add_argument("--draws", type=int, help="for the sampling methods")
    parser.add_argument("--seed", type=int, help="for the sampling methods")
    parser.add_argument("--json", action="store_true", help="print JSON, with every digit")


def run(arguments: argparse.Namespace) -> int:
    """Print the answer, and on standard error why an approximation failed its check."""
    net = bayesnet.read(arguments.network)
    evidence = _findings(net, arguments.evidence)
    if arguments.do:
        net = net.do(_findings(net, arguments.do))
    sampling = {"draws": arguments.draws, "rng": arguments.seed}
    options = {name: value for name, value in sampling.items() if value is not None}
    if options and arguments.method not in _SAMPLING_METHODS:
        raise InputError(f"--draws and --seed need --method {' or '.join(_SAMPLING_METHODS)}.")
    with warnings.catch_warnings(action="ignore", category=InferenceWarning):
        answer = bayesnet.query(net, evidence, arguments.target, method=arguments.method, **options)
    for reason in answer.check.reasons:
        print(f"fastinfer query: {answer.method} failed its check: {reason}", file=sys.stderr)
    text = json.dumps(_document(answer, evidence), indent=2) if arguments.json else answer.summary()
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _findings(net: Any, words: list[str] | None) -> dict[str, Any]:
    findings: dict[str, Any] = {}
    for word in words or ():
        # Both a name and a state may hold "=", so prefer the split that names a variable.
        cuts = [place for place, character in enumerate(word) if character == "="]
        cut = next((place for place in cuts if word[:place] in net), cuts[0] if cuts else 0)
        name, value = word[:cut], word[cut + 1 :]
        if not name or not value:
            raise InputError(f"expected VARIABLE=STATE, not {word!r}.")
        parsed = _number(word, value) if isinstance(net, bayesnet.GaussianNetwork) else value
        if findings.setdefault(name, parsed) != parsed:
            raise InputError(f"{name} is given as both {findings[name]} and {value}.")
    return findings


def _number(word: str, value: str) -> float:
    try:
        return float(value)
    except ValueError:
        raise InputError(f"expected VARIABLE=NUMBER, not {word!r}.") from None


def _document(answer: Any, evidence: dict[str, Any]) -> dict[str, Any]:
    document = {
        "method": answer.method,
        "evidence": evidence,
        "log_evidence": answer.log_evidence,
        "marginals": answer.to_dict(),
    }
    if answer.method in _SAMPLING_METHODS:
        document["standard_errors"] = {name: marginal.se for name, marginal in answer.items()}
    if answer.method != "exact":
        check = answer.check
        document["check"] = {"passed": check.passed, "reasons": check.reasons, **check.figures}
    return document
