"""Reading a .toml list of WGSL kernels, with every mistake and its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from ciflow.backends.host import Target
from ciflow.libraries.kernel import Access, Shader
from ciflow.libraries.wgsl import KernelList, Listed
from ciflow.libraries.wgsl.declarations import Declarations, Variable
from ciflow.libraries.wgsl.layout import Type, misfits, type_of
from ciflow.matrix.fields import (
    NOT_EMPTY,
    Context,
    DTypeName,
    Line,
    Many,
    Set,
    Table,
    Text,
    context_of,
)
from ciflow.matrix.source import KeyPath, Mistake, Source
from ciflow.matrix.validation import check_table
from ciflow.spec.dtypes import DEFAULT_DTYPES
from ciflow.spec.errors import BadInput, InvalidFile
from ciflow.spec.expressions import Expression, output_names, tensor_names
from ciflow.spec.names import quoted, suggestion
from ciflow.spec.units import KnownOps

_MOST_GROUPS = 4


class _File(Table):
    kernel: Annotated[Many[Any], NOT_EMPTY] = Field(description="add a [[kernel]] table for each entry point")


class _Entry(Table):
    op: Annotated[
        Set[Annotated[Any, AfterValidator(lambda name, info: context_of(info).ops.names.parse(name))]],
        NOT_EMPTY,
    ] = Field(description="name the op that it computes; `ciflow ops` lists them")
    dtype: Annotated[Set[DTypeName], NOT_EMPTY] = DEFAULT_DTYPES
    file: Line = Field(description="give the path of the WGSL file, relative to this one")
    entry: Line | None = None
    when: Text | None = None
    bindings: dict[str, Line] = Field(
        description='give each storage variable its tensor, such as bindings = { x = "input", y = "output" }'
    )
    uniforms: dict[str, Any] = Field(default_factory=dict)
    constants: dict[str, Any] = Field(default_factory=dict)
    workgroups: Annotated[Many[Any], NOT_EMPTY] = Field(
        description='give the dispatch size, such as workgroups = "ceil(output.size / 64)"'
    )


def load_kernels(target: Target) -> KernelList:
    path = target.library_path()
    source = Source(target.library, Source.read(path).text)
    context = Context(folder=path.parent, names={}, ops=target.ops)
    file = check_table(_File, source.parse(), (), context)
    mistakes, entries = file.mistakes, []
    for position, raw in enumerate(file.table.kernel if file.table else ()):
        checked = check_table(_Entry, raw, ("kernel", position), context)
        mistakes += checked.mistakes
        if checked.table and not checked.mistakes:
            reader = _Reader(checked.table, target.ops, ("kernel", position), mistakes)
            entries.append(reader.read(target.folder, Path(target.library)))
    if mistakes:
        raise InvalidFile(source.findings(mistakes))
    return KernelList(target.library, [entry for entry in entries if entry])


class _Reader:
    """Holds one table against its shader and its ops."""

    def __init__(self, table: _Entry, known: KnownOps, at: KeyPath, mistakes: list[Mistake]) -> None:
        self._table = table
        self._at = at
        self._mistakes = mistakes
        self._ops = [known[name] for name in table.op]
        self._slots: dict[tuple[int, int], str] = {}

    def read(self, folder: Path, listing: Path) -> Listed | None:
        table, text = self._table, None
        shown = listing.parent / table.file.replace("\\", "/")
        with self._blaming("file"):
            text = Source.read(folder / shown).text
        if text is None:
            return None
        self._declared = declared = Declarations(text)
        self._check_keys()
        entry = table.entry or next(iter(declared.entries), "")
        return Listed(
            name=f"{shown.name}:{entry}",
            ops=frozenset(table.op),
            dtypes=frozenset(table.dtype),
            shader=Shader(shown.as_posix(), text, entry),
            needs_f16=declared.needs_f16,
            when=self._compiled(table.when, "when") if table.when else None,
            buffers=list(self._buffers()),
            uniforms=list(self._uniforms()),
            constants=self._compiled(table.constants, "constants"),
            workgroups=self._compiled(table.workgroups, "workgroups"),
        )

    @contextmanager
    def _blaming(self, *at: str | int) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self._note(at, error.message, error.help)

    def _note(self, at: KeyPath, message: str, help: str | None = None) -> None:
        self._mistakes.append(Mistake((*self._at, *at), message, help))

    def _check_keys(self) -> None:
        table, entries = self._table, self._declared.entries
        if table.entry and table.entry not in entries:
            message = f"{table.file} has no @compute function {quoted(table.entry)}"
            self._note(("entry",), message, suggestion(table.entry, entries))
        elif not table.entry and len(entries) != 1:
            help = f"choose with `entry`: {', '.join(entries)}" if entries else None
            self._note(("file",), f"{table.file} has {len(entries)} @compute functions", help)
        if len(table.workgroups) > 3:
            self._note(("workgroups",), "a dispatch has at most three sizes")
        for name in table.constants.keys() - set(self._declared.overrides):
            message = f"{table.file} has no override {quoted(name)}"
            self._note(("constants", name), message, suggestion(name, self._declared.overrides))
        for op in self._ops:
            if not set(table.dtype) & set(op.dtypes):
                self._note(
                    ("op",), f"{op.name} has no {' or '.join(table.dtype)}", f"it has {', '.join(op.dtypes)}"
                )
            if not {*output_names(op), *(["input"] if op.in_place else [])} & set(table.bindings.values()):
                self._note(("bindings",), 'no variable is bound to "output"')
                break

    def _variable(self, name: str) -> Variable:
        if (variable := self._declared.variables.get(name)) is None:
            raise BadInput(
                f"{self._table.file} declares no buffer {quoted(name)} with a @group and a @binding",
                suggestion(name, self._declared.variables),
            )
        if variable.group >= _MOST_GROUPS:
            raise BadInput(f"{name} is in @group({variable.group}), and WebGPU has {_MOST_GROUPS} groups")
        if (slot := (variable.group, variable.binding)) in self._slots:
            raise BadInput(f"{name} has the group and binding that {self._slots[slot]} already fills")
        self._slots[slot] = name
        return variable

    def _buffers(self) -> Iterator[tuple[Variable, str]]:
        for name, tensor in self._table.bindings.items():
            with self._blaming("bindings", name):
                variable = self._variable(name)
                for op in self._ops:
                    if tensor not in (known := [*tensor_names(op), *output_names(op)]):
                        raise BadInput(f"{op.name} has no tensor {quoted(tensor)}", suggestion(tensor, known))
                if tensor in output_names(self._ops[0]) and variable.access is not Access.WRITE:
                    raise BadInput(f"{name} cannot hold the output", "declare it var<storage, read_write>")
                yield variable, tensor

    def _uniforms(self) -> Iterator[tuple[Variable, Type, Any]]:
        for name, value in self._table.uniforms.items():
            with self._blaming("uniforms", name):
                variable = self._variable(name)
                kind = type_of(variable.type, self._declared)
                for at, message in misfits(kind, value, ("uniforms", name)):
                    self._note(at, message)
                yield variable, kind, self._compiled(value, "uniforms", name)

    def _compiled(self, value: Any, *at: str | int) -> Any:
        """With each text made an expression."""
        if isinstance(value, dict):
            return {key: self._compiled(item, *at, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._compiled(item, *at, position) for position, item in enumerate(value)]
        with self._blaming(*at):
            if isinstance(value, str):
                value = Expression(value)
                for op in self._ops:
                    value.check(op)
            elif not isinstance(value, int | float):
                raise BadInput(f"expected a number or an expression, found {quoted(value)}")
        return value
