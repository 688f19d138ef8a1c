"""The planner's models against the Verilog in Verilator, and against Yosys.

python -m experiments.plan_benchmark cycles [MODEL...] --arrays 16x2 4x8 --batch-size 16
python -m experiments.plan_benchmark resources --target ecp5-85f --arrays 8x2 32x4

A model may also be a number: the seed of one of the tests' random networks. With `--fit`,
`resources` also tries each array with units left out, and prints new prices for
ftrain/cost/resources.py.
"""

import argparse
import dataclasses
import sys

import numpy as np

import ftrain
from ftrain.cost import resources
from ftrain.cost.designs import choose_design
from ftrain.ir.lowering import lower_training
from ftrain.ir.specs import Program
from ftrain.isa.design import Design, Unit
from ftrain.numbers import Format
from ftrain.options import Hardware
from tests.helpers.costs import LUT_ERROR, MODULE_ERROR, STEP_ERROR, cycle_errors, yosys_counts
from tests.helpers.networks import random_graph

_PARTS = (Unit.SUMS, Unit.GRADIENTS | Unit.SKIP | Unit.TABLES)
# How firmly a fit holds on to the prices in use, which matters where designs are few.
_INERTIA = 0.03


def fitted_prices(counts: dict[Design, dict[str, int]], family: str, name: str) -> resources.Logic:
    """Least squares on the relative errors, solved for the change of each price."""
    prices = np.array(resources.PRICES[family][name])
    real = np.array([found[name] for found in counts.values()])
    modelled = np.array([resources.estimate_resources(d, family)[name] for d in counts])
    shares = np.array([resources.logic(design) for design in counts]) * prices / real[:, None]
    equations = np.vstack([shares, _INERTIA * np.eye(len(prices))])
    errors = np.concatenate([1 - modelled / real, np.zeros(len(prices))])
    changes = np.linalg.lstsq(equations, errors, rcond=None)[0]
    return resources.Logic(*(float(f"{price:.3g}") for price in prices * (1 + changes)))


def compare_cycles(arguments: argparse.Namespace) -> bool:
    good = True
    for array in arguments.arrays:
        for model in arguments.models:
            program = _program(model, arguments)
            total, step, modules = cycle_errors(program, _design(program, array, arguments))
            worst = max(modules, key=lambda name: abs(modules[name]))
            print(
                f"{array:>5} {model:<15}{total:>12,} cycles (simulated); the model is off by "
                f"{step:+.2%}, and by {modules[worst]:+.2%} on {worst}",
                flush=True,
            )
            good &= abs(step) <= STEP_ERROR and abs(modules[worst]) <= MODULE_ERROR
    return good


def compare_resources(arguments: argparse.Namespace) -> bool:
    family, program = ftrain.load_target(arguments.target).family, _program("lenet5", arguments)
    designs = [_design(program, array, arguments) for array in arguments.arrays]
    if arguments.fit:
        designs += [dataclasses.replace(d, units=units) for d in designs for units in _PARTS]
    good, counts = True, {}
    for design in designs:
        real = counts[design] = yosys_counts(design, arguments.target)
        modelled = resources.estimate_resources(design, family)
        pairs = (f"{name} {real[name]:,} ({modelled[name] / real[name] - 1:+.1%})" for name in real)
        print(f"{design.lanes}x{design.columns}, units {design.units:d}:", *pairs, flush=True)
        good &= all(modelled[name] == real[name] for name in ("dsp", "bram"))
        good &= abs(modelled["lut"] / real["lut"] - 1) <= LUT_ERROR
    if arguments.fit:
        print({name: fitted_prices(counts, family, name) for name in ("lut", "ff")})
    return good


def _program(model: str, arguments: argparse.Namespace) -> Program:
    graph = random_graph(int(model)) if model.isdigit() else ftrain.load_model(model).graph
    return lower_training(graph, Format(arguments.bits), arguments.batch_size).program


def _design(program: Program, array: str, arguments: argparse.Namespace) -> Design:
    lanes, columns = map(int, array.split("x"))
    hardware = Hardware(target=arguments.target, multipliers=lanes * columns, lanes=lanes)
    return choose_design(program, hardware)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    benchmarks = {"cycles": compare_cycles, "resources": compare_resources}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("models", nargs="*", default=["lenet5", "resnet8", "20", "21", "22"])
    parser.add_argument("--arrays", nargs="+", default=["16x2", "4x8"], metavar="LANESxCOLUMNS")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--bits", type=int, default=12)
    parser.add_argument("--target", default="ecp5-85f")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if not benchmarks[arguments.benchmark](arguments):
        sys.exit("The model misses its bounds.")


if __name__ == "__main__":
    main()
