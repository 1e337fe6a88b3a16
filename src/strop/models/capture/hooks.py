"""The one place where strop patches the process: HTTP clients, and the starting of threads.

The patches stay once made, and do nothing outside a run. No library is imported for their sake.
"""

import functools
import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from strop.models.capture.libraries import PATCHES, capturing
from strop.runtime.calls.scope import SCOPE, Scope, current

_installed = threading.Lock()


def install() -> None:
    """Patch the HTTP libraries that are loaded, and each other one when it is."""
    if _installed.acquire(blocking=False):  # it is never released
        _carry_scope_into_threads()
        loaded = [name for name in PATCHES if sys.modules.get(name)]
        sys.meta_path.insert(0, _PatchOnImport())
        for name in loaded:
            PATCHES[name](importlib.import_module(name))  # which waits for an import under way


class _PatchOnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in PATCHES:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve a whole archive
                    PATCHES[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _carry_scope_into_threads() -> None:
    """Python starts a thread with no context, so its calls would belong to no row."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_in_scope(thread: threading.Thread) -> None:
        if thread.name != "strop" and capturing():
            vars(thread)["run"] = functools.partial(_within, current(), thread.run)
        start(thread)

    @functools.wraps(submit)
    def submit_in_scope(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not capturing():
            return submit(pool, work, *args, **kwargs)
        # A pool's threads go on to serve other rows, so only the work gets the scope.
        return _within(Scope(), submit, pool, _within, current(), work, *args, **kwargs)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign, assignment]


def _within(scope: Scope, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = SCOPE.set(scope)
    try:
        return work(*args, **kwargs)
    finally:
        SCOPE.reset(token)
