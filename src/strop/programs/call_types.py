"""What type checkers see when a module is called: `forward`'s types, if it has that method.

These are descriptors and not overloaded methods, so that the choice rests on the module alone.
With overloads, a call with the wrong arguments would pass as one of a module without `forward`.
"""

from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from strop.signatures.record import Prediction

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Async = Coroutine[Any, Any, T]
Dict = dict[str, Any]  # which a call turns into a `Prediction`


class _Forward(Protocol[P, T_co]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


class _Runs(Protocol[T_co]):
    async def __run__(self, inputs: Dict) -> T_co: ...


class _Call(Protocol):
    # Without this, pyright would not take a module where a function is wanted.
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __get__(self, of: None, cls: Any, /) -> Callable[..., Any]: ...
    @overload
    def __get__(
        self, of: _Forward[P, Dict | Async[Dict]], cls: Any, /
    ) -> Callable[P, Prediction]: ...
    @overload
    def __get__(self, of: _Forward[P, Async[T]], cls: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, of: _Forward[P, T], cls: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, of: _Runs[T], cls: Any, /) -> Callable[..., T]: ...


class _AsyncCall(Protocol):
    @overload
    def __get__(self, of: None, cls: Any, /) -> Callable[..., Any]: ...
    @overload
    def __get__(
        self, of: _Forward[P, Dict | Async[Dict]], cls: Any, /
    ) -> Callable[P, Async[Prediction]]: ...
    @overload
    def __get__(self, of: _Forward[P, Async[T]], cls: Any, /) -> Callable[P, Async[T]]: ...
    @overload
    def __get__(self, of: _Forward[P, T], cls: Any, /) -> Callable[P, Async[T]]: ...
    @overload
    def __get__(self, of: _Runs[T], cls: Any, /) -> Callable[..., Async[T]]: ...


def typed_call(method: Any) -> _Call:
    return cast(_Call, method)


def typed_acall(method: Any) -> _AsyncCall:
    return cast(_AsyncCall, method)
