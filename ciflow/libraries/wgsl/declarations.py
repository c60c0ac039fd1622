"""What a WGSL file declares: enough to bind its variables by name. Compiling it is left to the device."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ciflow.libraries.kernel import Access

_ATTRIBUTES = r"((?:@\s*\w+\s*(?:\((?:[^()]|\([^()]*\))*\))?\s*)*)"
_VARIABLE = re.compile(_ATTRIBUTES + r"\bvar\s*<\s*(uniform|storage)\b([^>]*)>\s*(\w+)\s*:([^;]+);")
_FUNCTION = re.compile(_ATTRIBUTES + r"\bfn\s+(\w+)")
_MEMBER = re.compile(_ATTRIBUTES + r"(\w+)\s*:(.+)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Variable:
    name: str
    group: int
    binding: int
    access: Access
    type: str


@dataclass(frozen=True, kw_only=True)
class Member:
    name: str
    type: str
    align: int | None
    size: int | None


def split_list(text: str) -> list[str]:
    """At the commas that no brackets enclose."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _uncommented(source: str) -> str:
    kept, depth = [], 0  # block comments nest
    for line in source.split("\n"):
        for part in re.split(r"(//|/\*|\*/)", line):
            if part == "//" and not depth:
                break
            closes = part == "*/" and depth > 0
            depth += (part == "/*") - closes
            kept.append(" " if depth or closes else part)
        kept.append("\n")
    return "".join(kept)


class Declarations:
    def __init__(self, source: str) -> None:
        self._text = text = _uncommented(source)
        self.needs_f16 = bool(re.search(r"\benable\b[^;]*\bf16\b", text))
        self.entries = [name for marks, name in _FUNCTION.findall(text) if re.search(r"@\s*compute\b", marks)]
        self.overrides = re.findall(r"\boverride\s+(\w+)", text)
        self.variables = {variable.name: variable for variable in self._variables()}

    def integer(self, text: str) -> int | None:
        """A literal, or a constant that is one."""
        name = re.escape(text.strip())
        constant = re.search(rf"\bconst\s+{name}\s*(?::[^=;]+)?=([^;]+);", self._text)
        literal = re.fullmatch(
            r"\s*(0[xX][0-9a-fA-F]+|0|[1-9][0-9]*)[iu]?\s*", constant[1] if constant else text
        )
        return int(literal[1], 0) if literal else None

    def alias(self, name: str) -> str | None:
        match = re.search(rf"\balias\s+{re.escape(name)}\s*=([^;]+);", self._text)
        return match[1] if match else None

    def members(self, struct: str) -> list[Member] | None:
        if not (match := re.search(rf"\bstruct\s+{re.escape(struct)}\s*\{{([^}}]*)\}}", self._text)):
            return None
        return [
            Member(
                name=one[2],
                type=one[3],
                align=self._marked(one[1], "align"),
                size=self._marked(one[1], "size"),
            )
            for one in filter(None, map(_MEMBER.fullmatch, split_list(match[1])))
        ]

    def _marked(self, marks: str, attribute: str) -> int | None:
        match = re.search(rf"@\s*{attribute}\s*\(([^,)]*)", marks)
        return self.integer(match[1]) if match else None

    def _variables(self) -> Iterator[Variable]:
        for marks, space, mode, name, kind in _VARIABLE.findall(self._text):
            group, binding = self._marked(marks, "group"), self._marked(marks, "binding")
            storage = Access.WRITE if "read_write" in mode else Access.READ
            if group is not None and binding is not None:
                access = Access.UNIFORM if space == "uniform" else storage
                yield Variable(name=name, group=group, binding=binding, access=access, type=kind.strip())
