"""Rows on Ray workers, which leave each request for a model to the driver.

So the budget, the limits, the keys and the cache stay in one process.
"""

from strop.engine.ray import session  # noqa: F401 (it must be the first to import Ray)
from strop.engine.ray.cluster import Cluster

__all__ = ["Cluster"]
