"""Synthesis, place and route with open tools, for a model's design or any other Verilog."""

from ftrain.synthesis.flow import build
from ftrain.synthesis.project import Project
from ftrain.synthesis.report import MissedClock, SynthesisReport

__all__ = ["MissedClock", "Project", "SynthesisReport", "build"]
