"""Monte Carlo estimates of an expectation, streamed in constant memory."""

from fastinfer.inference.expectation.result import Estimate
from fastinfer.inference.expectation.streaming import expectation

__all__ = ["Estimate", "expectation"]
