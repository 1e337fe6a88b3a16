"""The Ray to run on: the user's own, else the one at `RAY_ADDRESS`, else one on this machine."""

import asyncio
import logging
import os
import socket
import threading
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants

from strop.runtime.concurrency.bridge import wake
from strop.runtime.errors import ConfigError, Failure

_connecting = threading.Lock()


async def count_cores() -> int:
    """Connect if need be, and say how many CPUs the cluster has."""
    outcome: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def connect() -> None:
        try:
            with _connecting:
                if started := not ray.is_initialized():
                    _initialise()
            wake(outcome, ray.cluster_resources().get("CPU", 0))
        except Exception as error:
            wake(outcome, error)
        else:
            if started:  # on Linux, Ray's processes die with the thread that started them
                threading.Event().wait()

    threading.Thread(target=connect, name="strop", daemon=True).start()
    if isinstance(cores := await outcome, Exception):
        address = os.environ.get("RAY_ADDRESS")
        failed = f"reach Ray at RAY_ADDRESS={address}" if address else "start Ray"
        raise ConfigError(f"Cannot {failed}: {Failure.of(cores).message}") from cores
    return max(1, int(cores))


def _initialise() -> None:
    if (address := os.environ.get("RAY_ADDRESS", "")) not in ("", "local"):
        head = urlsplit(address if "//" in address else f"//{address}")
        if head.port:  # Ray would go on trying a wrong address for minutes
            socket.create_connection((head.hostname, head.port), timeout=10).close()
        ray.init(logging_level=logging.ERROR)
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray runs whatever it is sent. This switch, off by default on macOS, keeps it on loopback.
    open_to_nodes, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = open_to_nodes
