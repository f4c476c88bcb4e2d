"""The choice of torch's device."""

from linkpred.runtime.device import use_gpu


def select_torch_device(device: str, *, prefer_gpu: bool) -> str:
    """Return ``cpu`` or ``cuda``. ``prefer_gpu`` says whether the job is large enough for ``auto`` to use a GPU."""
    install_hint = "Install an NVIDIA driver and a CUDA build of torch (https://pytorch.org/get-started)."
    return (
        "cuda" if use_gpu(device, prefer_gpu=prefer_gpu, is_available=_has_cuda, install_hint=install_hint) else "cpu"
    )


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()
