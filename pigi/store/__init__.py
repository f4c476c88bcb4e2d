"""The model directory and its file format."""

from pigi.store.directory import lock

__all__ = ["lock"]
