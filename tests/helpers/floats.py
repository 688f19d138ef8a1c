"""Float32 values that are hard to get right, and the update engine's arithmetic checked on them."""

import numpy as np

from ftrain.numbers import NEGLIGIBLE_EXPONENT
from ftrain.quant.updates import Coefficients
from tests.helpers.engines import WITH_ENGINE, EngineBench

f32 = np.float32


def edge_floats(random, count, centre=127, spread=128):
    """Mantissas with long runs of zeros or ones, which make ties and carries; some subnormal."""
    mantissas = random.randint(0, 1 << 23, count)
    low_bits = (1 << random.randint(0, 24, count)) - 1
    forms = [mantissas, mantissas & ~low_bits, mantissas | low_bits, mantissas & low_bits]
    exponents = (centre + random.randint(-spread, spread + 1, count)).clip(0, 254)
    exponents *= random.rand(count) > 0.05
    bits = np.choose(random.randint(0, 4, count), forms) | exponents << 23
    bits *= random.rand(count) > 0.03
    return (bits | random.randint(0, 2, count) << 31).astype(np.uint32).view(f32)


def edge_sums(random, count, dtype):
    """Of every size. Many lie on a tie between two floats, or next to one."""
    limits = np.iinfo(dtype)
    sums = random.randint(limits.min, limits.max, count, dtype)
    cleared = random.randint(0, limits.bits, count).astype(dtype)
    sums = (sums >> cleared << cleared) >> random.randint(0, limits.bits, count).astype(dtype)
    sums += random.choice([0, 0, 1, -1], count).astype(dtype)
    sums[:4] = limits.min, limits.max, 0, -1
    return sums


def by_the_formula(c, sums, weight, mean, square=None):
    """What the docstring of `Coefficients` says."""
    c = Coefficients(*(value if isinstance(value, bool) else f32(value) for value in c))
    gradient = sums.astype(f32) * c.factor
    if c.penalises:
        gradient = gradient + weight * c.decay
    direction = mean = mean * c.momentum + gradient * c.gain
    averages = [mean]
    if c.adapts:
        averages.append(square * c.second_momentum + gradient * gradient * c.second_gain)
        direction = mean / (np.sqrt(averages[1]) / c.correction + c.epsilon)
    if c.flushes:
        averages = [x * (abs(x) >= 2.0**NEGLIGIBLE_EXPONENT) for x in averages]
    return [(weight * c.decay if c.shrinks else weight) - direction * c.rate, *averages]


def assert_same_bits(found, wanted):
    """Any NaN stands for any other."""
    for own, expected in zip(found, wanted, strict=True):
        bits = (np.where(np.isnan(x), f32("nan"), x).view(np.uint32) for x in (own, expected))
        np.testing.assert_array_equal(*bits)


def random_case(random, count, slots, dtype):
    """Values of like size, so that sums cancel; anywhere from subnormal to overflowing."""
    centre, spread = random.choice([0, 10, 60, 100, 127, 127, 250]), random.choice([1, 13, 128])
    values = [edge_floats(random, count, centre, spread) for _ in range(1 + slots)]
    values[-1] = abs(values[-1]) if slots > 1 and random.rand() < 0.9 else values[-1]
    if random.rand() < 0.3:  # so that every bit of the change shows
        values[0] = values[0] * 0
    numbers = edge_floats(random, 9, 127, 2)
    numbers[random.rand(9) < 0.3] = 1
    numbers[0] = edge_floats(random, 1, centre - random.randint(40), 2)[0]
    numbers[8] *= random.choice([0, 1e-8, 1])
    if random.rand() < 0.9:  # or the square would often be negative, and its root no number
        numbers[5:7] = abs(numbers[5:7])
    penalises, shrinks, flushes = map(bool, random.rand(3) < 0.4)
    coefficients = Coefficients(*numbers, penalises, shrinks, slots > 1, flushes)
    exponent = int(np.clip(centre - 127 - random.randint(14), -120, 37))
    return values, edge_sums(random, count, dtype), coefficients, exponent


def check_arithmetic(slots, wide, layers, features, rounds):
    """Returns how many weights were updated, and how many came out subnormal, and finite."""
    random, seen = np.random.RandomState(2 * slots + wide), np.zeros(3, int)
    bench, words = EngineBench(WITH_ENGINE, layers, features, slots, wide), WITH_ENGINE.words
    for _ in range(rounds):
        cases = {n: random_case(random, features**2, slots, s.dtype) for n, s in bench.sums.items()}
        found = bench.update(*({n: case[k] for n, case in cases.items()} for k in range(4)))
        for name, (values, sums, coefficients, exponent) in cases.items():
            new, rounded, peak = found[name]
            with np.errstate(all="ignore"):
                wanted = by_the_formula(coefficients, sums, *values)
                sizes, known = abs(wanted[0]), ~np.isnan(wanted[0])
                expected = words.quantise(wanted[0][known], exponent)
            assert_same_bits([*new, f32([peak])], [*wanted, sizes.max(keepdims=True)])
            np.testing.assert_array_equal(rounded[known], expected)
            is_subnormal = (sizes > 0) & (sizes < np.finfo(f32).smallest_normal)
            seen += len(sizes), is_subnormal.sum(), np.isfinite(sizes).sum()
    return seen
