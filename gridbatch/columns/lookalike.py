"""Subclasses of Python's own values that users' code can take for the real thing."""


class Lookalike(type):
    """Such a class has its base's name and equals it, so tables of handlers by type find it."""

    def __init__(cls, *definition: object) -> None:
        cls.__name__ = cls.__mro__[1].__name__

    def __eq__(cls, other: object) -> bool:
        return other is cls or cls.__mro__[1] == other

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])
