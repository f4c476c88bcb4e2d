"""The command line, hardware and package versions of a run."""

import platform
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import psutil
from llvmlite import binding

from linkpred.runtime.threads import get_thread_count

VECTOR_FEATURES = ("avx2", "avx512f", "avx512vnni", "avxvnni", "neon", "dotprod")


def get_command_line() -> str:
    program = Path(sys.argv[0]).name
    return shlex.join(["python"] * program.endswith(".py") + [program, *sys.argv[1:]])


def get_hardware() -> dict[str, str]:
    features = [name for name in VECTOR_FEATURES if binding.get_host_cpu_features().get(name)]
    return {
        "processor": ", ".join([_get_processor_name(), binding.get_host_cpu_name(), *features]),
        "threads": str(get_thread_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "gpu": _get_gpu_names() or "none",
        "system": platform.platform(),
    }


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of every installed package."""
    installed = {
        headers["Name"].lower(): headers["Version"] for package in distributions() if (headers := package.metadata)
    }
    return {"python": platform.python_version(), **dict(sorted(installed.items()))}


def _get_processor_name() -> str:
    """Linux gives the model's name only in a file."""
    cpuinfo_path = Path("/proc/cpuinfo")
    match = cpuinfo_path.exists() and re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
    return match[1] if match else platform.processor() or platform.machine()


def _get_gpu_names() -> str:
    """Querying torch would cost seconds of imports, and initialize CUDA in a CPU run."""
    if not shutil.which("nvidia-smi"):
        return ""
    result = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return "" if result.returncode else ", ".join(result.stdout.splitlines())
