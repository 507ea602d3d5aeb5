"""Directed acyclic graphs: independence, equivalence and drawing."""

from fastinfer.graph.dag import DAG
from fastinfer.graph.equivalence import EquivalenceClass
from fastinfer.graph.separation import Independence, OpenPath

__all__ = ["DAG", "EquivalenceClass", "Independence", "OpenPath"]
