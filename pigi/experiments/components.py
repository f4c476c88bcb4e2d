"""Construction of the datasets, experiments, callbacks and other components that a config names."""

from collections.abc import Iterator
from functools import partial
from inspect import signature
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from linkpred.runtime.errors import InputError


def instantiate_component(config: DictConfig, *args: Any, is_partial: bool = False) -> Any:
    """Call the ``_target_`` of ``config`` with ``args`` and the config's other values.

    With ``is_partial``, or ``_partial_: true`` in ``config``, return a ``functools.partial`` instead.

    Raises:
        InputError: The target cannot be imported, or does not take these arguments.
    """
    target, is_partial = config.get("_target_"), is_partial or config.get("_partial_", False)
    if not target:
        raise InputError(f"The component {config} needs a _target_.")
    try:
        component = hydra.utils.instantiate(
            config,
            *args,
            _partial_=True,
            _convert_="all",
            _execution_whitelist_=list(_find_targets(OmegaConf.to_container(config, resolve=True))),
        )
        bind = signature(component.func).bind_partial if is_partial else signature(component.func).bind
        bind(*component.args, **component.keywords)
    except (InstantiationException, TypeError) as error:
        raise InputError(f"Cannot instantiate {target}: {error.__cause__ or error}") from None
    # Hydra's own partial also checks what the target returns against the whitelist, and rejects any torch module.
    component = partial(component.func, *component.args, **component.keywords)
    return component if is_partial else component()


def _find_targets(node: Any) -> Iterator[str]:
    """A config is the user's own file or command line, so it may name the user's own code."""
    if isinstance(node, dict) and "_target_" in node:
        yield node["_target_"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _find_targets(child)
