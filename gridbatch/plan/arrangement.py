"""What has been proved about where a table's records lie."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import takewhile

from gridbatch.model.tables import Layout
from gridbatch.model.values import value

Names = tuple[str, ...]


@value
class Arrangement:
    """The default claims nothing."""

    layout: Layout | None = None
    """The partitioning. Its `order_by` is unused: `order` starts with its index."""
    together: Names | None = None
    """Records that agree on these fields are in one chunk."""
    order: Names = ()
    """Each chunk ascends by these fields."""

    @classmethod
    def of(cls, layout: Layout) -> "Arrangement":
        together = None if layout.has_copies else layout.index
        return cls(layout, together, layout.index + layout.order_by)

    def sorted_by(self, order: Names) -> "Arrangement":
        if self.layout and order[: len(self.layout.index)] != self.layout.index:
            return Arrangement(None, self.together, order)
        return replace(self, order=order)

    def carried(self, new_names: Mapping[str, str]) -> "Arrangement":
        """What still holds when only these fields are left, under these names."""

        def renamed(names: Names) -> Names | None:
            is_left = all(name in new_names for name in names)
            return tuple(new_names[name] for name in names) if is_left else None

        layout = None
        if self.layout and (index := renamed(self.layout.index)):
            layout = replace(self.layout, index=index)
        together = None if self.together is None else renamed(self.together)
        order = renamed(tuple(takewhile(new_names.__contains__, self.order)))
        return Arrangement(layout, together, order or ())

    def keeping(self, names: Iterable[str]) -> "Arrangement":
        return self.carried({name: name for name in names})

    def gathers(self, keys: Names) -> bool:
        return self.together is not None and set(self.together) <= set(keys)

    def has_runs_of(self, keys: Names) -> bool:
        """Whether, within a chunk, the records of each key are side by side."""
        return set(self.order[: len(keys)]) == set(keys)

    def key_order(self, keys: Names) -> Names:
        """Order key fields so that sorting by them keeps as much of the arrangement as it can."""
        if self.has_runs_of(keys):
            return self.order[: len(keys)]
        return without_repeats(self.together if self.gathers(keys) and self.together else (), keys)

    def is_laid_out_as(self, layout: Layout) -> bool:
        present = self.layout
        return (
            present is not None and present.index == layout.index and routes_alike(present, layout)
        )

    def stored_layout(self) -> Layout | None:
        return self.layout and replace(self.layout, order_by=self.order[len(self.layout.index) :])


NO_CLAIMS = Arrangement()


def routes_alike(first: Layout | None, second: Layout | None) -> bool:
    if first is None or second is None:
        return False
    return (first.partitioner, first.num_chunks) == (second.partitioner, second.num_chunks)


def without_repeats(*groups: Iterable[str]) -> Names:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def listed(names: Iterable[str]) -> str:
    return ", ".join(names)
