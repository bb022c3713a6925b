"""Collections in which a name may have several values, as Bottle has them."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, MutableMapping


class Fields(MutableMapping[str, Any]):
    """Query or form fields. The last value of a name wins, and a missing attribute is empty."""

    def __init__(self, pairs: Iterable[tuple[str, object]] = ()) -> None:
        self._values: dict[str, list[Any]] = {}
        for name, value in pairs:
            self.append(name, value)

    def _key(self, name: str) -> str:
        return name

    def __getitem__(self, name: str) -> Any:
        return self._values[self._key(name)][-1]

    def __setitem__(self, name: str, value: object) -> None:
        self._values[self._key(name)] = [value]

    def __delitem__(self, name: str) -> None:
        del self._values[self._key(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name, "")

    def __repr__(self) -> str:
        return repr(dict(self))

    def get(
        self,
        name: str,
        default: object = None,
        index: int = -1,
        type: Callable[[Any], Any] | None = None,
    ) -> Any:
        try:
            value = self.getall(name)[index]
            return type(value) if type else value
        except (IndexError, ValueError):
            return default

    getunicode = get

    def getall(self, name: str) -> list[Any]:
        return self._values.get(self._key(name), [])

    getlist = getall

    def append(self, name: str, value: object) -> None:
        self._values.setdefault(self._key(name), []).append(value)

    def allitems(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, values in self._values.items() for value in values]

    def decode(self) -> Fields:
        return self

    @property
    def dict(self) -> MutableMapping[str, list[Any]]:
        return self._values


class Headers(Fields):
    """Fields whose names ignore case."""

    def _key(self, name: str) -> str:
        return name.title().replace("_", "-")
