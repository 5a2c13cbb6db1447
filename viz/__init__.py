"""Pictures and summaries of graphs."""

from graphad.viz.picture import Picture, draw

__all__ = ["Picture", "draw"]
