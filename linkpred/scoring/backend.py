"""The backend protocol, and the choice between the CPU and the GPU. Both give the same results."""

import sys
from functools import cache
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from linkpred.graph.sparse import SparseMatrix
from linkpred.runtime.device import use_gpu
from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import get_thread_count
from linkpred.scoring.cpu.backend import CpuBackend
from linkpred.scoring.gpu.formula import trace_formula
from linkpred.scoring.product import Product, RaggedKeys

INSTALL_HINT = "Install an NVIDIA driver and the gpu extra, which includes CuPy: pip install 'pigi-linkpred[gpu]'."

# The cost model of device="auto". The CPU's rate is measured; the GPU's values are estimates.
CPU_COST_PER_SECOND = 2e8  # per thread, in the units of CpuBackend.costs
GPU_TERMS_PER_SECOND = 2e10
GPU_CALL_SECONDS = 0.01
GPU_STARTUP_SECONDS = 2.0  # importing CuPy, creating a CUDA context and loading the kernels


class Backend(Protocol):
    """Computes one product. All arrays are NumPy arrays, and row indices are uint32."""

    product: Product
    budget: float  # the maximum total cost of the rows in one call to `select_top_keys`
    is_threaded: bool  # whether concurrent calls from several threads are faster

    def estimate_costs(self, rows: np.ndarray, top: int) -> np.ndarray:
        """Estimate each row's contribution to the time and memory of a call to `select_top_keys`."""

    def select_top_keys(
        self, rows: np.ndarray, top: int, threshold_keys: np.ndarray, excluded: SparseMatrix, allowed: np.ndarray
    ) -> RaggedKeys:
        """Return each row's ``top`` largest keys above its threshold key, in any order.

        The candidates of row x are the nodes in the mask ``allowed``, except x and ``excluded[x]``.
        """

    def score_pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the float32 score of each pair."""


def choose_backends(products: list[Product], device: str) -> list[Backend]:
    """Return GPU backends if ``device`` is ``cuda``, else CPU ones, which `choose_backends_for_job` may replace."""
    if not use_gpu(device, prefer_gpu=False, is_available=has_gpu, install_hint=INSTALL_HINT):
        return [CpuBackend(product) for product in products]
    if not _supports_gpu(products):
        raise InputError(
            "device='cuda' requires a formula of arithmetic operators and NumPy functions, such as np.minimum, "
            "np.sqrt and np.where, without `if`, min, max or the math module. Rewrite the formula or use device='cpu'."
        )
    from linkpred.scoring.gpu.backend import create_gpu_backend

    # A degree-only formula has n² terms, of which the CPU backend reads only a sorted prefix.
    return [create_gpu_backend(product) if product.index.overlap else CpuBackend(product) for product in products]


def choose_backends_for_job(backends: list[Backend], device: str, rows: np.ndarray, top: int) -> list[Backend]:
    """Under ``device="auto"``, return GPU backends if they are estimated to rank ``rows`` faster, else ``backends``."""
    products = [backend.product for backend in backends]
    if device != "auto" or not _is_cupy_installed() or not _supports_gpu(products):
        return backends
    is_started = "linkpred.scoring.gpu.backend" in sys.modules
    gpu_seconds = GPU_CALL_SECONDS + (0 if is_started else GPU_STARTUP_SECONDS)
    step = max(len(rows) // 4096, 1)  # a sample keeps the estimate much cheaper than the job
    sample = np.ascontiguousarray(rows[step // 2 :: step])
    term_count = step * sum(product.count_terms(sample).sum() for product in products if product.index.overlap)
    gpu_seconds += term_count / GPU_TERMS_PER_SECOND
    cpu_cost = step * sum(backend.estimate_costs(sample, top).sum() for backend in backends)
    is_gpu_faster = gpu_seconds < cpu_cost / CPU_COST_PER_SECOND / get_thread_count()
    return choose_backends(products, "cuda") if is_gpu_faster and has_gpu() else backends


def has_gpu() -> bool:
    """Return whether CuPy is installed and finds a usable GPU."""
    try:
        import cupy

        return cupy.cuda.is_available()
    except ImportError, RuntimeError:  # CuPy raises the latter if the driver is missing or too old
        return False


def _supports_gpu(products: list[Product]) -> bool:
    return all(trace_formula(product.index.formula) for product in products)


@cache
def _is_cupy_installed() -> bool:
    return find_spec("cupy") is not None
