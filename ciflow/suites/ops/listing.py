"""Which cases a shard of an ops suite holds, and which case an id stands for."""

import hashlib
import itertools
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ciflow.core.digests import collection_digest
from ciflow.core.errors import BadInput
from ciflow.core.ids import FUZZED, CaseId, Tier, Unit
from ciflow.core.libraries import is_shipped
from ciflow.core.names import glob_matches, quoted, suggestion
from ciflow.core.own_ops import has_examples
from ciflow.core.platforms import Backend
from ciflow.core.rules import Rule, attr_facts, case_facts
from ciflow.core.units import Depth, parse_unit, split_exclusion, units_of
from ciflow.kernels.cases.case import Case
from ciflow.kernels.cases.catalogue import (
    EVERY_CASE,
    CaseScope,
    CatalogueCase,
    cases_of,
    find_case,
    named_cases,
)
from ciflow.kernels.cases.fixtures import file_of, fixture_files, read_fixtures
from ciflow.kernels.cases.fuzzed import parse_fuzzed
from ciflow.kernels.cases.shrunk import parse_shrunk
from ciflow.suites.ops.table import OpsSuite
from ciflow.suites.shard import ShardOptions

# Words which show that a glob in a rule is meant for other cases than the catalogue's named ones.
_OTHER_IDS = re.compile(r"fixture|\.json|#|fuzz|shrunk|combo-\w|sample-|test|::")
_MODEL_IDS = re.compile(rf"\b({'|'.join(Tier)}|load|batch|layers|score|agreement|seed|target)\b")


@dataclass(frozen=True)
class Listing:
    cases: Sequence[Case] = ()
    collection: str | None = None
    """A digest of the fixtures' ids. If a unit is split among shards, one of all the job's ids."""
    in_other_shards: Sequence[Case] = ()
    """The remaining cases of the units that this shard holds only in part."""


def scope_of(options: ShardOptions[OpsSuite]) -> CaseScope:
    suite, on_torch = options.suite, options.job.backend is Backend.TORCH
    return CaseScope(
        depth=suite.depth,
        nonfinite=on_torch if suite.nonfinite is None else suite.nonfinite,
        views=on_torch,
        mixed_dtypes=is_shipped(suite.library) if suite.mixed_dtypes is None else suite.mixed_dtypes,
        huge=suite.huge,
        gradients=suite.gradients and on_torch,
        backward_reuses_buffers=suite.backward_reuses_buffers,
        seed=options.seed,
    )


def list_cases(options: ShardOptions[OpsSuite]) -> Listing:
    if options.fuzzing and options.fuzzing.alone:
        return Listing()
    job, scope, known = options.job, scope_of(options), options.suite.known_ops
    fixtures = _fixtures(options)
    cases: list[Case] = []
    in_other_shards: list[Case] = []
    for part in job.parts(options.shard):
        whole = cases_of(part.unit, scope, known)
        own = part.select(case.id for case in whole)
        cases += [case for case in whole if case.id in own]
        in_other_shards += [case for case in whole if case.id not in own]
    cases += _fixtures_of_shard(fixtures, options)
    ids = [case.id for case in fixtures]
    if not all(part.is_whole for shard in job.shards for part in job.parts(shard)):
        ids += [case.id for unit in job.all_units or () for case in cases_of(unit, scope, known)]
        return Listing(cases, collection_digest(ids), in_other_shards)
    return Listing(cases, hashlib.sha256("\n".join(ids).encode()).hexdigest()[:16] if ids else None)


def _fixtures(options: ShardOptions[OpsSuite]) -> Sequence[Case]:
    suite = options.suite
    if not suite.fixtures:
        return []
    files = sorted({file for given in suite.fixtures for file in fixture_files(options.folder, given)})
    fixtures = [case for file in files for case in read_fixtures(options.folder, file, suite.known_ops)]
    if options.fixture_units is not None:
        fixtures = [case for case in fixtures if case.unit in options.fixture_units]
    if not fixtures:
        raise BadInput(
            "no fixture has the chosen ops and dtypes", "leave out --op and --dtype to run them all"
        )
    return fixtures


def _fixtures_of_shard(fixtures: Sequence[Case], options: ShardOptions) -> list[Case]:
    """A fixture runs with its unit. The units that only fixtures have go to the shards in turn."""
    job = options.job
    owners = {unit: shard for shard in job.shards for unit in job.units(shard) or ()}
    others = sorted({case.unit for case in fixtures} - owners.keys())
    owners |= {unit: job.shards[turn % len(job.shards)] for turn, unit in enumerate(others)}
    return [case for case in fixtures if owners[case.unit] == options.shard]


def rules_without_cases(options: ShardOptions[OpsSuite]) -> list[Rule]:
    """The job's rules whose `case` or `attrs` selects nothing in the catalogue, nor another kind of id.

    They are the same for each shard, so only the first one names them.
    """
    if options.shard.index > 1:
        return []
    rules = [
        rule
        for rule in options.job.rules.all()
        if rule.picks_cases
        and not any(_is_for_other_ids(pattern, options) for pattern in rule.selectors.get("case", ()))
    ]
    if not rules:
        return []
    known, smoke = options.suite.known_ops, replace(scope_of(options), depth=Depth.SMOKE)
    for unit in dict.fromkeys((*(options.job.all_units or ()), *units_of(known, known.dtypes.names, known))):
        defaults = known[unit.op].attrs
        has_any_attr = has_examples(known[unit.op])
        if any(_may_match(rule, unit, rule.attrs if has_any_attr else defaults) for rule in rules):
            facts = [
                case_facts(case.id, unit.op, unit.dtype) | attr_facts({**defaults, **case.recipe.attrs})
                for case in (*named_cases(unit, EVERY_CASE, known), *cases_of(unit, smoke, known))
            ]
            rules = [rule for rule in rules if not any(map(rule.matches, facts))]
    return rules


def _may_match(rule: Rule, unit: Unit, attrs: Container[str]) -> bool:
    """A quick test, since listing the cases of every unit takes many seconds."""
    globs = [glob for glob in rule.selectors.get("case", ()) if not split_exclusion(glob)[0]]
    starts = [re.split(r"[*?\[/]", glob.strip().lower())[0] for glob in globs]
    return (
        rule.matches({"op": unit.op, "dtype": unit.dtype})
        and all(name in attrs for name in rule.attrs)
        and (not starts or unit.op.startswith(tuple(starts)))
    )


def _is_for_other_ids(pattern: str, options: ShardOptions) -> bool:
    start = CaseId(pattern).unit.op
    may_name_a_model = start != "*" or _MODEL_IDS.search(pattern)
    if may_name_a_model and any(glob_matches(start, name) for name in options.job.matrix_models):
        return True
    return _OTHER_IDS.search(pattern) is not None


def case_by_id(options: ShardOptions[Any], text: str) -> Case:
    """From an id as a user typed it. Only the name of a fixture keeps its capitals."""
    suite: OpsSuite = options.suite
    known, typed = suite.known_ops, CaseId(text.strip().lower())
    if typed.is_fuzzed:
        op, dtype = parse_unit(typed, known)
        parse = parse_fuzzed if typed.name.startswith(FUZZED) else parse_shrunk
        return parse(known[op], dtype, typed.name, suite.backward_reuses_buffers)
    file = file_of(CaseId(text))
    if file is None:
        return find_case(text, known, backward_reuses_buffers=suite.backward_reuses_buffers)
    cases = {str(case.id): case for case in read_fixtures(options.folder, file, known)}
    if text not in cases:
        raise BadInput(f"{file} has no case {quoted(text)}", suggestion(text, cases))
    return cases[text]


def cases_before(options: ShardOptions[OpsSuite], text: str, last: Case) -> list[Case]:
    """What `--after` stands for: one case, or those of a unit that a run has before `last`."""
    if CaseId(text).name:
        return [case_by_id(options, text)]
    scope = scope_of(options)
    if isinstance(last, CatalogueCase):  # a run without a matrix does not say how it was started
        depth = Depth.FULL if last.recipe.depth is Depth.FULL else scope.depth
        scope = replace(scope, seed=last.id.seed, depth=depth, gradients=scope.gradients or last.is_gradient)
    cases = cases_of(text, scope, options.suite.known_ops)
    return list(itertools.takewhile(lambda case: case.id != last.id, cases))
