"""The native ops: batched, of static shape, and free of host synchronisation."""

from .nms import batched_nms
from .search import search_corners

__all__ = ["batched_nms", "search_corners"]
