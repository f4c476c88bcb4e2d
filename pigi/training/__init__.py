"""The training pipeline, on torch and Lightning. Serving a stored model does not import it."""

import warnings


def ignore_library_warnings() -> None:
    """Filter the warnings about PyG's and torch's internals, which a user cannot act on."""
    warnings.filterwarnings("ignore", "`torch.jit.script` is", module=r"torch(_geometric)?\.")  # importing PyG calls it
    warnings.filterwarnings("ignore", ".*typing._eval_type", DeprecationWarning, r"torch_geometric\.")
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)", module=r"pigi\.")


ignore_library_warnings()
