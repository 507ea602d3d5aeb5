"""The engine: trace numpy code into a graph, differentiate it, simplify it and run it in C."""

from fastinfer.expr import math, tracing
from fastinfer.expr.evaluation import evaluate, precompute
from fastinfer.expr.forward import hessian, jacobian
from fastinfer.expr.function import Function, with_gradient
from fastinfer.expr.node import Expr, as_expr, data, variable, walk
from fastinfer.expr.plan import PlanCache
from fastinfer.expr.recipe import substitute
from fastinfer.expr.reverse import gradient, pull_back
from fastinfer.expr.simplification import simplify
from fastinfer.expr.tracing.loops import scan
from fastinfer.expr.vectorization import vectorize

__all__ = [
    "Expr", "Function", "PlanCache", "as_expr", "data", "evaluate", "gradient", "hessian",
    "jacobian", "math", "precompute", "pull_back", "scan", "simplify", "substitute", "tracing",
    "variable", "vectorize", "walk", "with_gradient",
]  # fmt: skip
