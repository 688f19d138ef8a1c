"""Runs a program on a backend and on `ref`, with operands and shifts that training never makes."""

import numpy as np

from ftrain.backends.ref import RefBackend
from ftrain.controllers.module import ModuleController
from ftrain.ir import specs
from ftrain.ir.specs import Arguments, Tensor
from ftrain.numbers import SOFTMAX_ONE

# Random words; the largest with random signs; and the largest of one sign, for the largest sums.
FILLS = ("random", "extreme", "highest", "lowest")


def _operand(program, handle, samples, fill, random):
    shape = (samples, *handle.shape) if isinstance(handle, Tensor) else handle.shape
    reader = program.readers[handle.name][0]
    if isinstance(reader, specs.SoftmaxGradient) and handle == reader.targets:
        return -np.eye(handle.size, dtype=int)[random.randint(handle.size, size=samples)].reshape(
            shape
        )
    if isinstance(reader, specs.SoftmaxGradient):
        return np.append(SOFTMAX_ONE, random.randint(SOFTMAX_ONE + 1, size=handle.size - 1))
    is_bias = getattr(handle, "dtype", None) == "int32"
    limit = (1 << program.words.bias_bits) - 1 if is_bias else program.words.limit
    if fill == "random":
        return random.randint(-limit, limit + 1, shape)
    if fill == "extreme":
        return random.choice([-limit, limit], shape)
    return np.full(shape, -limit if fill == "lowest" and not isinstance(handle, Tensor) else limit)


def _arguments(spec, words, random):
    index_shift = int(random.randint(words.bits - words.index_bits + 1))
    room = words.bits - 2
    factors = [(1 << room) >> int(random.randint(room + 2)) for _ in getattr(spec, "parts", ())]
    if factors:
        factors[random.randint(len(factors))] = 1 << room
    indexes = isinstance(spec, specs.Lookup | specs.LookupGradient | specs.SoftmaxGradient)
    shift = room if isinstance(spec, specs.Concat) else 0
    return Arguments(shift, index_shift if indexes else 0, tuple(factors))


def assert_equals_ref(backend, program, samples, fill="random", seed=0, strategy="resident"):
    """Every report, and every output that reaches memory, must match."""
    random = np.random.RandomState(seed)
    ref, modules = RefBackend(), ModuleController(backend, strategy)
    modules.load(program)
    steps = ref.allocate(program)
    for handle in program.given:
        values = _operand(program, handle, samples, fill, random)
        ref.write(handle, values)
        backend.write(handle, values)
    arguments, reports = {}, {}
    for spec, step in zip(program.specs, steps, strict=True):
        arguments[spec.name] = _arguments(spec, program.words, random)
        ref.run(step, arguments, samples)
        if spec.observed:
            # Fill the word, and at times overflow it.
            needed = ref.wait().reports[spec.name].magnitude - (program.words.bits - 1)
            shift = max(needed - int(random.randint(3) == 0), 0)
            arguments[spec.name] = arguments[spec.name]._replace(shift=shift)
            ref.run(step, arguments, samples)
            reports.update(ref.wait().reports)
    outcome = modules.run(arguments, samples)
    for module in modules.modules:
        for spec in module.specs:
            for handle in spec.outputs:
                if handle.name not in module.hidden:
                    found, wanted = backend.read(handle), ref.read(handle)
                    np.testing.assert_array_equal(found, wanted, err_msg=f"{handle.name} of {spec}")
            assert outcome.reports.get(spec.name) == reports.get(spec.name), spec
