"""The choice between the CPU and the GPU."""

from collections.abc import Callable
from typing import Literal, get_args

from linkpred.runtime.errors import InputError

Device = Literal["auto", "cpu", "cuda"]


def use_gpu(device: str, *, prefer_gpu: bool, is_available: Callable[[], bool], install_hint: str) -> bool:
    """Return whether a job runs on the GPU.

    Args:
        device: ``cuda`` requires a GPU; ``auto`` uses one if ``prefer_gpu`` and there is one.
        prefer_gpu: The job's size amortizes the GPU's startup time.
        is_available: Probes for a GPU. It imports a large library, so it is called only when needed.
        install_hint: What to install if ``cuda`` is requested without a usable GPU.
    """
    if device not in get_args(Device):
        raise InputError(f"Unknown device {device!r}. Choose from: {', '.join(get_args(Device))}.")
    if device == "cuda" and not is_available():
        raise InputError(
            f"The device is 'cuda', but no usable GPU was found. {install_hint} Or choose the device 'cpu'."
        )
    return device == "cuda" or (device == "auto" and prefer_gpu and is_available())
