"""Vector loops and counter-based random numbers for the kernels."""

import math

import numpy as np

from slatestream.jit import Array, float32, int32, int64, kernel

_LOG_2 = float32(math.log(2))


@kernel
def dot(left: Array[float], right: Array[float], length: int) -> float:
    total = float32(0)
    for index in range(length):
        total += left[index] * right[index]
    return total


@kernel
def add_scaled(total: Array[float], scale: float, vector: Array[float], length: int) -> None:
    """total += scale * vector"""
    factor = float32(scale)
    for index in range(length):
        total[index] += factor * vector[index]


@kernel
def update_moving_average(
    average: Array[float], decay_factor: float, scale: float, vector: Array[float], length: int
) -> None:
    """average = decay_factor * average + scale * vector"""
    for index in range(length):
        average[index] = float32(decay_factor) * average[index] + float32(scale) * vector[index]


@kernel
def fill_zeros(values: Array[float], length: int) -> None:
    for index in range(length):
        values[index] = 0


@kernel
def splitmix64(seed: int, counter: int) -> int:
    """Return 63 random bits that depend on the two arguments alone."""
    bits = np.uint64(seed) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))


@kernel
def draw_uniform(seed: int, counter: int) -> float:
    return splitmix64(seed, counter) / 2.0**63


@kernel
def draw_normal(seed: int, counter: int) -> float:
    """Return a nearly standard normal value: the centered sum of five 12-bit uniforms."""
    bits, total = splitmix64(seed, counter), 0
    for shift in range(0, 60, 12):
        total += (bits >> shift) & 4095
    return (total - 5 * 2047.5) * (math.sqrt(2.4) / 4096)


@kernel
def fast_log(value: float) -> float:
    """Return log(value) to within 0.006. It is read from the bits, so that loops vectorize."""
    bits: int = np.float32(value).view(np.int32)  # type: ignore[assignment]
    mantissa = float32(int32(bits & 0x7FFFFF)) * float32(2.0**-23)
    correction = float32(0.3466) * mantissa * (float32(1) - mantissa)
    return (float32(bits) * float32(2.0**-23) - float32(127) + correction) * _LOG_2
