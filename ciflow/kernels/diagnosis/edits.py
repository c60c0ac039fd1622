"""Small edits of a shader, of which one may repair it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ciflow.kernels.libraries.kernel import Shader
from ciflow.kernels.libraries.wgsl.text import uncommented

_SHARED = re.compile(r"\bvar\s*<\s*workgroup\s*>\s*(\w+)")
_SLIPS = {
    token: others
    for token, *others in map(
        str.split,
        [
            *(
                "+ - *",
                "- +",
                "* / +",
                "/ % *",
                "% /",
                "<< >>",
                ">> <<",
                "& |",
                "| &",
                "= +=",
                "+= = -=",
                "-= +=",
            ),
            *("< <= >", "<= <", "> >= <", ">= >", "== !=", "!= ==", "&& ||", "|| &&", ".x .y", ".y .x"),
            *("min max", "max min", "floor ceil", "ceil floor", "sin cos", "cos sin", "any all", "all any"),
        ],
    )
}
"""What may have been meant in place of a token, the likeliest first."""
_TOKEN = re.compile(
    r"(?P<skipped>@\w+\s*\([^)]*\)|->|\+\+|--|\b(?:let|var|const)\b[^=;]*=(?!=)"
    r"|\b(?:vec\d|mat\dx\d|array|ptr|atomic|bitcast)\s*<[\w\s,<]*>+|\d*\.\d+(?:e[-+]?\d+)?|\d+e[-+]?\d+)"
    r"|(?P<whole>\d+)(?=[iu]?\b(?!\.))|\.[xy]\b|\w+|<<|>>|&&|\|\||[-+*/%<>=!&|]=?"
)
_CONTEXT = 50


@dataclass(frozen=True)
class Edit:
    """It finds its line by the text, since each case may have another variant of the shader."""

    line: str
    occurrence: int
    """How many lines before it have the same text."""
    start: int
    stop: int
    new: str
    place: str = field(compare=False)

    def __str__(self) -> str:
        before, after = self.line[: self.start].lstrip(), self.line[self.stop :].rstrip()
        before = before if len(before) <= _CONTEXT else f"...{before[-_CONTEXT:]}"
        after = after if len(after) <= _CONTEXT else f"{after[:_CONTEXT]}..."
        old, edited = self.line[self.start : self.stop], f"{before}{self.new}{after}"
        return f"at {self.place}, `{self.new}` in place of `{old}`, as in `{edited}`"

    def applied_to(self, shader: Shader) -> Shader:
        lines = uncommented(shader.source).split("\n")
        numbers = [n for n, line in enumerate(lines) if line == self.line]
        if self.occurrence >= len(numbers):
            return shader
        lines[numbers[self.occurrence]] = self.line[: self.start] + self.new + self.line[self.stop :]
        return replace(shader, source="\n".join(lines))


def _edit(shader: Shader, source: str, start: int, stop: int, new: str) -> Edit:
    *earlier, begun = source[:start].split("\n")
    line, column = begun + source[start:].partition("\n")[0], len(begun)
    return Edit(line, earlier.count(line), column, column + stop - start, new, shader.place(len(earlier) + 1))


def slips(shader: Shader) -> Iterator[Edit]:
    """Another operator, or a whole number that is off by one. A file's helpers are tried last."""
    source = uncommented(shader.source)
    choices = []
    for token in reversed(list(_TOKEN.finditer(source))):
        if whole := token["whole"]:
            others = [str(n) for n in (int(whole) - 1, int(whole) + 1) if n >= 0]
        else:
            others = _SLIPS.get(token[0], [])
        choices += [(rank, _edit(shader, source, *token.span(), new)) for rank, new in enumerate(others)]
    return (edit for _, edit in sorted(choices, key=lambda choice: choice[0]))


def barriers(shader: Shader) -> Iterator[Edit]:
    """After each statement that uses workgroup memory, except inside an `if`, where threads part ways."""
    source = uncommented(shader.source)
    shared = set(_SHARED.findall(source))
    blocks: list[tuple[int, bool]] = []
    """Where each open block's statement began, and whether it is a branch."""
    start = parentheses = 0
    for mark in re.finditer(r"[(){};]", source if shared else ""):
        parentheses += (mark[0] == "(") - (mark[0] == ")")
        if parentheses or mark[0] == ")":
            continue
        if mark[0] == "{":
            blocks.append((start, bool(re.match(r"\s*(if|else|switch)\b", source[start : mark.start()]))))
        else:
            if mark[0] == "}" and blocks:
                start, _ = blocks.pop()
            is_whole = not re.match(r"\s*else\b", source[mark.end() :])
            is_uniform = blocks and not any(is_branch for _, is_branch in blocks)
            if is_whole and is_uniform and shared & set(re.findall(r"\w+", source[start : mark.end()])):
                yield _edit(shader, source, mark.end(), mark.end(), " workgroupBarrier();")
        start = mark.end()
