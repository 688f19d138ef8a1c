"""Predicting what a model will do on an FPGA, and on several."""

from ftrain.planning.plans import Plan, plan

__all__ = ["Plan", "plan"]
