"""The indexes that ours is compared with."""

import hashlib
import json
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from linkpred.runtime.errors import InputError
from pigi.experiments.index.peers.graphs import OnOurKernel, build_fanng, build_gi_dsne, build_hcnng, build_nssg
from pigi.experiments.index.peers.libraries import SVS, Annoy, Deglib, Faiss, Hnswlib, Library, SymphonyQG
from pigi.experiments.index.search_benchmark import BenchmarkedIndex
from pigi.experiments.timing import Timer

# Each name in experiment.peers maps to one or more configurations of a method, by label.
PEERS: dict[str, dict[str, Library]] = {
    "faiss_hnsw": {f"faiss HNSW, M={degree}": Faiss(f"HNSW{degree}") for degree in (16, 32)},
    "symphonyqg": {"SymphonyQG": SymphonyQG(32, 32), "SymphonyQG, 8 bits": SymphonyQG(32, 8)},
    "symphonyqg_wide": {"SymphonyQG, degree 64": SymphonyQG(64, 32)},
    "svs": {"SVS, float16": SVS(32)},
    "deglib": {"deglib, int8": Deglib(30)},
    "hnswlib": {"hnswlib": Hnswlib(16)},
    "faiss_ivf": {"faiss IVF-PQ": Faiss("IVF{lists},PQ{half}x4fs,RFlat")},
    "nsg": {"NSG (faiss)": Faiss("NSG50")},
    "falconn": {"faiss LSH (for FALCONN)": Faiss("LSH256rt,RFlat")},
    "annoy": {"Annoy": Annoy(30)},
    "nssg": {"NSSG (our kernel)": OnOurKernel(build_nssg)},
    "fanng": {"FANNG (our kernel)": OnOurKernel(build_fanng)},
    "hcnng": {"HCNNG (our kernel)": OnOurKernel(build_hcnng)},
    "gi_dsne": {"GI-DSNE (our kernel)": OnOurKernel(build_gi_dsne)},
}


def select_peers(names: list[str] | str) -> dict[str, Library]:
    """Return the libraries of ``names``, or of every peer for ``"all"``, by label."""
    names = list(PEERS) if names == "all" else [names] if isinstance(names, str) else names
    if unknown_names := [name for name in names if name not in PEERS]:
        raise InputError(f"experiment.peers must be all or a list of {', '.join(PEERS)}; got {unknown_names[0]!r}.")
    return {label: library for name in names for label, library in PEERS[name].items()}


def is_installed(library: Library) -> bool:
    return find_spec(library.module) is not None


def prepare_peer(label: str, library: Library, vectors: np.ndarray, cache_directory: Path) -> BenchmarkedIndex:
    """Open a peer's index, after building it unless the cache has one of the same vectors, settings and install."""
    install_time = Path(str(import_module(library.module).__file__)).stat().st_mtime_ns  # few peers state a version
    digest = hashlib.sha256(f"{library!r} {install_time} {vectors.shape}".encode())
    digest.update(vectors.data)
    directory = cache_directory / digest.hexdigest()[:20]
    metadata_path = directory / "built.json"
    if not metadata_path.exists() or isinstance(library, OnOurKernel):  # our own code may have changed
        directory.mkdir(parents=True, exist_ok=True)
        with Timer(time.process_time) as timer:
            save_index = library.build(vectors)
        save_index(directory / "index")
        metadata_path.write_text(json.dumps({"peer": label, "seconds": timer.seconds}))
    build_seconds = json.loads(metadata_path.read_text())["seconds"]
    return BenchmarkedIndex(label, library.open(vectors, directory / "index"), library.efforts, build_seconds)
