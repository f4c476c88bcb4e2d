"""The public interface of pigi: the only code that converts ids to row indices."""

from pigi.recommender.recommender import Added, Recommender

__all__ = ["Added", "Recommender"]
