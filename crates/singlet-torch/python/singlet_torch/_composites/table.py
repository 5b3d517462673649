"""Where the definitions are listed."""

from collections.abc import Callable
from typing import Any, TypeVar

from .._dispatcher import Op, find_all

_Definition = TypeVar("_Definition", bound=Callable[..., Any])

DEFINITIONS: dict[Op, Callable[..., Any]] = {}
COMPLEX_DEFINITIONS: dict[Op, Callable[..., Any]] = {}


def defines(*names: str, table: dict[Op, Any] = DEFINITIONS) -> Callable[[_Definition], _Definition]:
    """Lists the decorated function as the definition of these ops, and so of their in-place and `out` forms."""

    def decorate(definition: _Definition) -> _Definition:
        table.update(dict.fromkeys(find_all(names), definition))
        return definition

    return decorate


def defines_complex(*names: str) -> Callable[[_Definition], _Definition]:
    """The same for calls with an operand in complex64."""
    return defines(*names, table=COMPLEX_DEFINITIONS)


def require(holds: object) -> None:
    if not holds:
        raise NotImplementedError("the definition does not cover these arguments")
