"""Finding the tests that must run in one process, and so in one shard."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import pytest

# The marks of pytest-order and pytest-depends, and their arguments that name tests, which need no mark.
_ORDERING_MARKS = {"order": ("after", "before"), "depends": ("on",)}
_SCOPES: dict[str, type[pytest.Collector]] = {"module": pytest.Module, "class": pytest.Class}


def groups_of(items: Sequence[pytest.Item], together: str | None) -> list[list[str]]:
    """Every test is in one group, most of them alone. Each keeps pytest's order."""
    needed = {key for item in items for key in _dependencies(item)}
    if needed:
        needed &= {name for item in items for name in _dependency_names(item)}
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = key = leaders[above]
        return key

    for item in items:
        names = needed.intersection((*_dependencies(item), *_dependency_names(item))) if needed else ()
        for key in (*_ties(item, together), *names):
            leaders[leader(key)] = leader(item.nodeid)
    groups = defaultdict(list)
    for test in dict.fromkeys(item.nodeid for item in items):
        groups[leader(test)].append(test)
    return list(groups.values())


def scope_of(test: str, together: str) -> str:
    """The file, or else the outermost class; a test in no class stands for itself."""
    file, *names = test.partition("[")[0].split("::")
    if together == "file":
        return file
    return f"{file}::{names[0]}" if len(names) > 1 else test


def _ties(item: pytest.Item, together: str | None) -> Iterator[Hashable]:
    file = scope_of(item.nodeid, "file")
    if together:
        yield "scope", scope_of(item.nodeid, together)
    for mark in item.iter_markers():
        if mark.name == "xdist_group":
            yield "xdist_group", str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
        elif mark.name == "incremental":  # the recipe in pytest's manual
            yield "ordered", file
    # What a call of pytest_dependency.depends names cannot be known before it is made.
    imported = vars(getattr(item, "module", None) or object)
    if (
        "pytest_dependency" in imported
        or getattr(imported.get("depends"), "__module__", "") == "pytest_dependency"
    ):
        yield "ordered", file


def _dependencies(item: pytest.Item) -> Iterator[Hashable]:
    """What its marks say it depends on."""
    for order in (mark for mark in item.iter_markers() if mark.name in _ORDERING_MARKS):
        yield "file", item.path.name
        for names in filter(None, map(order.kwargs.get, _ORDERING_MARKS[order.name])):
            for name in map(str, [names] if isinstance(names, str) else names):
                yield from (("file", name.partition("::")[0].rpartition("/")[2]), ("depends", name))
    if mark := item.get_closest_marker("dependency"):
        place = _place(item, mark.kwargs.get("scope", "module"))
        yield from ((place, str(name)) for name in mark.kwargs.get("depends") or ())


def _dependency_names(item: pytest.Item) -> Iterator[Hashable]:
    """What other tests may call it; for pytest-dependency, in each of its scopes."""
    yield "file", item.path.name
    yield from (("depends", str(mark.kwargs.get("name"))) for mark in item.iter_markers("depends"))
    mark = item.get_closest_marker("dependency")
    for scope, dropped in (("session", 0), ("module", 1), ("class", 2)):
        name = (mark and mark.kwargs.get("name")) or item.nodeid.split("::", dropped)[-1]
        yield _place(item, scope), str(name)


def _place(item: pytest.Item, scope: str) -> str | None:
    node = item.getparent(_SCOPES[scope]) if scope in _SCOPES else None
    return node.nodeid if node else None
