"""Runs the CuPy backend without a GPU: NumPy replaces CuPy, and each CUDA thread is a generator.

The threads of a block run in a random order from one barrier to the next, so a missing barrier changes the result.
Uninitialized memory holds a poison value. CUDA's memory model and speed are not simulated.
"""

import ast
import inspect
import random
import textwrap
from functools import cache
from types import SimpleNamespace

import numpy as np
from cupyx.jit._interface import _JitRawKernel

POISON = 2**30 + 7


def allocate_uninitialized(shape, dtype):
    return np.full(shape, POISON, dtype)


def copy_to_host(array, out):
    out[:] = array
    return out


class SimulatedJit:
    """The part of ``cupyx.jit`` that the kernels use, as the running thread sees it."""

    def shared_memory(self, dtype, size):
        line_number = inspect.currentframe().f_back.f_lineno
        return self.shared_arrays.setdefault(line_number, allocate_uninitialized(size, dtype))

    def atomic_add(self, array, index, value):
        assert index >= 0
        previous = array[index]
        array[index] += value
        return previous

    def atomic_cas(self, array, index, expected, value):
        assert index >= 0
        previous = array[index]
        if previous == expected:
            array[index] = value
        return previous


simulated_jit = SimulatedJit()


class BarrierTransformer(ast.NodeTransformer):
    """Turns each call statement that can reach a barrier into a yield."""

    def visit_Expr(self, node):
        callee = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else ""
        if callee == "jit.syncthreads":
            return ast.Expr(ast.Yield(ast.Constant(node.lineno)))
        return ast.Expr(ast.YieldFrom(node.value)) if callee.isidentifier() else node


@cache
def translate_function(kernel):
    """Return the Python function of a kernel or device function, bound to the simulator."""
    function = kernel.__wrapped__
    tree = BarrierTransformer().visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
    tree.body[0].decorator_list = []
    variables = inspect.getclosurevars(function)
    namespace = {
        name: translate_function(value) if isinstance(value, _JitRawKernel) else value
        for name, value in (variables.globals | variables.nonlocals).items()
    } | {"cupy": np, "jit": simulated_jit}
    exec(compile(ast.fix_missing_locations(tree), f"<simulated {function.__name__}>", "exec"), namespace)
    return namespace[function.__name__]


class SimulatedDevice:
    """Replaces CuPy in the backend's modules.

    Attributes:
        launches: The arguments of the last launch of each kernel.
        max_allocation_size: An allocation of more elements raises MemoryError.
    """

    def __init__(self, monkeypatch):
        self.launches, self.max_allocation_size, self.random = {}, np.inf, random.Random(0)
        cupy = SimpleNamespace(**vars(np))
        cupy.asnumpy = copy_to_host
        cupy.empty, cupy.zeros = self.limit_allocator(allocate_uninitialized), self.limit_allocator(np.zeros)
        monkeypatch.setattr("linkpred.scoring.gpu.matrix.cupy", cupy)
        monkeypatch.setattr("linkpred.scoring.gpu.backend.cupy", cupy)
        monkeypatch.setattr("linkpred.scoring.gpu.backend.empty_pinned", np.empty)
        monkeypatch.setattr("linkpred.scoring.backend.has_gpu", lambda: True)
        monkeypatch.setattr(_JitRawKernel, "__call__", lambda *arguments: self.launch_kernel(*arguments))

    def limit_allocator(self, allocator):
        def allocate_array(shape, dtype=np.float64):
            if np.prod(shape) > self.max_allocation_size:
                raise MemoryError
            return allocator(shape, dtype)

        return allocate_array

    def launch_kernel(self, kernel, grid, block, arguments):
        (block_count, _, _), (thread_count, _, _) = grid, block
        assert block_count > 0
        self.launches[kernel] = arguments
        function = translate_function(kernel)
        simulated_jit.gridDim, simulated_jit.blockDim = SimpleNamespace(x=block_count), SimpleNamespace(x=thread_count)
        with np.errstate(all="ignore"):
            for block_index in range(block_count):
                simulated_jit.blockIdx, simulated_jit.shared_arrays = SimpleNamespace(x=block_index), {}
                self.run_block([(SimpleNamespace(x=index), function(*arguments)) for index in range(thread_count)])

    def run_block(self, threads):
        barrier_lines = set()
        while barrier_lines != {None}:
            self.random.shuffle(threads)
            barrier_lines = set()
            for simulated_jit.threadIdx, generator in threads:
                barrier_lines.add(next(generator, None))
            assert len(barrier_lines) == 1, f"threads wait at different barriers: {barrier_lines}"
