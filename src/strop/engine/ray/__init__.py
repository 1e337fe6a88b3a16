"""Rows on Ray workers.

A worker runs the same `job.perform` as a local run, and sends each request for a model back to the
driver. So the budget, the limits, the keys and the cache stay in one process.

`driver` hands rows out, `link` is its line to one `worker`, and `errands` makes a row's requests.
They exchange `messages` over a `channel`.
"""

from strop.runtime.extras import needs_extra

with needs_extra("ray", "Concurrency(backend='ray')"):
    import ray  # noqa: F401

from strop.engine.ray.driver import Cluster

__all__ = ["Cluster"]
