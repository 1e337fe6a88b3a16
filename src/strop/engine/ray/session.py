"""The Ray to run on: the user's own, else the one at `RAY_ADDRESS`, else one on this machine."""

import asyncio
import ipaddress
import logging
import os
import socket
import threading
from typing import Any
from urllib.parse import urlsplit

from strop.runtime.concurrency.bridge import wake
from strop.runtime.errors import ConfigError, Failure
from strop.runtime.system.environment import environment
from strop.runtime.system.extras import needs_extra

# Ray runs whatever it is sent. Despite its name, this keeps it on loopback on Linux too.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE")

_connecting = threading.Lock()


def _address() -> str:
    return "" if (address := os.environ.get("RAY_ADDRESS", "")) == "local" else address


with (
    needs_extra("ray", "Concurrency(backend='ray')"),
    environment(*_SET_BY_RAY, **{} if _address() else _LOOPBACK_ONLY),  # Ray reads it only now
):
    import ray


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
        failed = f"reach Ray at RAY_ADDRESS={_address()}" if _address() else "start Ray"
        raise ConfigError(f"Cannot {failed}: {Failure.of(cores).message}") from cores
    return max(1, int(cores))


def _initialise() -> None:
    if address := _address():
        head = urlsplit(address if "//" in address else f"//{address}")
        if head.port:  # Ray would go on trying a wrong address for minutes
            socket.create_connection((head.hostname, head.port), timeout=10).close()
        with environment(*_SET_BY_RAY):
            ray.init(logging_level=logging.ERROR)
    elif ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:  # type: ignore[no-untyped-call]
        with environment(*_SET_BY_RAY, RAY_USAGE_STATS_ENABLED="0", **_LOOPBACK_ONLY):
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    else:
        raise ConfigError(
            "it was imported before this run, and would now be open to the network. Set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it, or call ray.init() yourself."
        )
