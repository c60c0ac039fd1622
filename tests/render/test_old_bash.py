"""Generated scripts stay within bash 3.2, which is macOS's own.

Neither Debian nor conda-forge has that release, so this reads the scripts for what would go wrong in it.
It cannot see one trap: in 3.2, a script that has an EXIT trap and stops at an unset variable exits with 0.
"""

import re

import pytest

from tests.render.linters import run_steps
from tests.support import REPO

TEMPLATES = sorted([*REPO.glob("ciflow/**/*.sh.j2"), *REPO.glob("ciflow/**/*.sh")])
WORKFLOWS = [
    path
    for root in (REPO, *sorted(REPO.glob("examples/*")))
    for path in sorted(root.glob(".github/**/*.yml"))
    if not path.name.endswith(".tags.yml")  # it runs only on Ubuntu
]

# Each pattern, and a script that it finds. Bash 3.2 gives another output or status for each than bash 5.
TRAPS = {
    r"\b(declare|local|typeset|readonly)( -\w+)* -\w*[Aglnu]": "declare -A table",
    r"\b(mapfile|readarray|coproc|compopt)\b": "mapfile -t lines </dev/null",
    r"\$\{[\w@*]+(\[[^]]*\])?(,|\^|@[A-Za-z]\})": 'x=A; echo "${x,,}"',
    r"\$\{\w+\[ *-\d": 'a=(1 2); echo "${a[-1]}"',
    r"\$\{\w+:(?![-=?+])[^:}]*: *-\d": 'x=abc; echo "${x:0:-1}"',
    r"\|&|&>>|;&": "echo a |& cat",
    r"(\[|\btest|&&|\|\|) (! )?-v ": "x=1; [[ -v x ]] && echo set",
    r"\bshopt .*\b(globstar|lastpipe|inherit_errexit)": "shopt -s globstar",
    r"\bwait -[nfp]": "true & wait -n",
    r"\bread( -\w+)* -\w*([iN]|t ?\d*\.)": "read -r -N 1 x <<<a",
    r"(?<!\$)\{\w+\}[<>]": "exec {fd}>/dev/null",
    r"\{(0\d+\.\.\d+|\w+\.\.\w+\.\.-?\d+)\}": "echo {1..5..2}",
    r"%\(.*\)T": "printf '%(%Y)T' 0",
    r"\$'[^']*\\[uU]": r"echo $'\u0041'",
    r"\$\{?(BASHPID|EPOCH(SECONDS|REALTIME)|SRANDOM)\b": ': "$BASHPID"',
    r"\$\(\s*case\b[^\n]*\sin\s+[^(\s]": "echo $(case a in a) echo b ;; esac)",
    r"(\bsource|\.) <\(": "source <(echo echo hi)",
    r"\$\{[@*]\}": 'echo "${@}"',
    # These do not end a script under `set -e`, so a failed check would pass.
    r"(?<![&|\\]\n)^ *(\[\[((?!\]\]).)*\]\]|\(\(((?!\)\)).)*\)\)) *$": "[[ a == b ]]\necho passed",
}
EMPTY_ARRAY = 'items=(); echo "${items[@]}"'
# These start empty, and their scripts fill them on every path to their use.
NEVER_EMPTY = {"build.sh.j2": {"outputs"}, "container.sh.j2": {"options"}}


def traps_in(script, never_empty=()):
    code = re.sub(r"(?m)^\s*#.*", "", script)
    found = [match[0] for pattern in TRAPS for match in re.finditer(pattern, code, re.MULTILINE)]
    # Under `set -u` an empty array is unset, so it must be written ${name[@]+"${name[@]}"}.
    unguarded = re.sub(r'\$\{(\w+\[[@*]\])\+"?\$\{\1\}"?\}', "", code)
    for name in sorted({*re.findall(r"(\w+)=\(\)", code)} - {*never_empty}):
        found += re.findall(rf"\$\{{{name}\[[@*]\]\}}", unguarded)
    return found


@pytest.mark.parametrize("script", [*TRAPS.values(), EMPTY_ARRAY])
def test_each_trap_is_found(script):
    assert traps_in(script)


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
def test_no_branch_of_a_script_needs_more(path):
    script = re.sub(r"<\{.*?\}>", "value", re.sub(r"<%.*?%>", "", path.read_text()))
    assert traps_in(script, NEVER_EMPTY.get(path.name, ())) == []


def test_no_step_of_a_workflow_needs_more():
    steps = [script for path in WORKFLOWS for script in run_steps(path)]
    assert len(steps) > 50
    assert {step: found for step in set(steps) if (found := traps_in(step))} == {}
