"""The distance kernel on each instruction set. Numba reads its target at import, so each runs in a subprocess."""

import os
import platform
import subprocess
import sys

import pytest
from llvmlite import binding

HOST_FEATURES = {name for name, present in binding.get_host_cpu_features().items() if present}
TARGETS = {  # the target features, and an instruction that identifies the generated code
    "generic": ("", None),
    "avx2": ("+avx2", "vpmaddubsw"),
    "vnni": ("+avx2,+avxvnni", "vpdpbusd"),
    "avx512": ("+avx2,+avx512f,+avx512bw,+avx512vl,+avx512vnni", "vpdpbusd"),
}
SCRIPT = """
import sys
import numpy as np
from numba import njit, typeof
from linkpred.runtime.intrinsics import get_pointer
from pigi.index.simd.distances import append_squared_norm, compute_code_distances
from pigi.index.simd.floats import compute_squared_distance

@njit
def compute_distances(bits, codes, query_code, nodes, out):
    query, width = get_pointer(query_code, 0), codes.shape[1]
    if bits == 4:
        append_squared_norm(query, 2 * width)
    first_code, first_node = get_pointer(codes, 0), get_pointer(nodes, 0)
    compute_code_distances(bits, first_code, width, query, first_node, len(nodes), 0, get_pointer(out, 0))

@njit
def compute_exact_distance(pair, length):
    first = get_pointer(pair, 0)
    return compute_squared_distance(first, get_pointer(pair, 1), length, np.float32(2), first)

rng, nodes, out = np.random.default_rng(0), np.int32([6, 0, 3, 3, 1, 5, 2]), np.empty(8, np.float32)
compute_distances.compile(tuple(map(typeof, (4, np.empty((1, 1), np.int8), np.empty(1, np.int8), nodes, out))))
print(compute_distances.inspect_asm(compute_distances.signatures[0]))
layouts = (4, 0, 60, 67), (8, -63, 63, 1), (16, -8191, 8191, 15809), (32, -10**5, 10**5, 10**6)
for dimension in (64, 192, 4096) if sys.argv[1] == "run" else ():
    for bits, low, high, query_margin in layouts:
        dtype = {16: np.int16, 32: np.float32}.get(bits, np.int8)
        levels = rng.choice(np.arange(low, high + 1, 4 if bits == 4 else 1), (7, dimension))
        levels[0], levels[1] = low, high
        codes = levels.astype(dtype).view(np.int8)
        if bits == 4:
            nibbles = levels.reshape(7, -1, 2, 32) // 4
            codes = (nibbles[:, :, 0] | nibbles[:, :, 1] << 4).astype(np.int8).reshape(7, -1)
        limits = low - query_margin, high + query_margin
        for query in (rng.integers(*limits, dimension), *(np.full(dimension, limit) for limit in limits)):
            query_code = query.reshape(-1, 2, 32).swapaxes(0, 1).ravel() if bits == 4 else query
            compute_distances(bits, codes, np.pad(query_code.astype(dtype).view(np.int8), (0, 32)), nodes, out)
            np.testing.assert_allclose(out[:7], ((levels[nodes] - query) ** 2).sum(axis=1), rtol=1e-5)
    pair = rng.random((2, dimension), np.float32)
    for length in (1, dimension - 17, dimension):
        expected = 4 * (np.diff(pair[:, :length], axis=0) ** 2).sum()
        np.testing.assert_allclose(compute_exact_distance(pair, length), expected, rtol=1e-5)
"""


@pytest.mark.parametrize("target", TARGETS)
def test_distances_match_numpy_on_each_instruction_set(target):
    features, instruction = TARGETS[target]
    if features and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("needs an x86 processor")
    is_runnable = {name[1:] for name in features.split(",") if name} <= HOST_FEATURES
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", SCRIPT, "run" if is_runnable else "compile"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [name for name in ("vpmaddubsw", "vpdpbusd") if name in result.stdout] == [instruction] * bool(instruction)
