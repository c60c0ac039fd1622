"""Writes docs/keys.md from the JSON Schema of matrix.toml. It is committed, for readers on GitHub."""

import json
from pathlib import Path

from ciflow.ci.matrix.schema import matrix_schema

PAGE = Path(__file__).parents[1] / "docs/keys.md"
INTRODUCTION = """\
<!-- tools/update-gallery writes this page from the descriptions of the schema. -->
# Keys of matrix.toml

[Writing matrix.toml](matrix.md) shows these in use. `version = 1` at the top names the format of the file."""

SUITES = ["OpsSuite", "OpInfoSuite", "ModelsSuite", "PytestSuite", "CommandSuite"]
# A section has the keys that all of its tables share, less those that an earlier section gave for them.
SECTIONS = {
    "[project]": ["Project"],
    "Machines, builds and suites": ["Machine", "Build", *SUITES],
    "[machines.NAME]": ["Machine"],
    "docker": ["Docker"],
    "[builds.NAME]": ["Build"],
    "[suites.NAME]": SUITES,
    "Suites of kind ops, opinfo and models": ["OpsSuite", "OpInfoSuite", "ModelsSuite"],
    'kind = "ops", the default': ["OpsSuite"],
    'kind = "opinfo"': ["OpInfoSuite"],
    'kind = "models"': ["ModelsSuite"],
    'kind = "pytest"': ["PytestSuite"],
    'kind = "command"': ["CommandSuite"],
    "[flows.NAME]": ["Flow"],
    "[[touches]]": ["Touches"],
    "[[skip]], [[xfail]] and [[tolerance]]": ["ExceptionTable", "ToleranceTable"],
    "[[skip]] and [[xfail]]": ["ExceptionTable"],
    "[[tolerance]]": ["ToleranceTable"],
    "[ops.NAME]": ["OpTable"],
    "An op's input": ["OpInput"],
    "[[case]]": ["CaseTable"],
    "[dtypes.NAME]": ["DTypeTable"],
    "[models.NAME]": ["ModelTable"],
    "A model's input": ["ModelInput"],
    "A model's images": ["Images"],
    "A model's accuracy": ["Accuracy"],
    "A model's generation": ["Generation"],
    "A model's convergence": ["Convergence"],
    "A model's speed": ["Speed"],
    "A model's training": ["Training"],
}


def row(key: str, table: dict) -> str:
    about = table["properties"][key]
    meaning = about["description"]
    if key in table.get("then", {}).get("required", ()):
        meaning = f"Required. {meaning[0].upper()}{meaning[1:]}."
    if "default" in about:
        meaning += f" Default: `{json.dumps(about['default'])}`."
    return f"| `{key}` | {meaning} |"


def keys_page() -> str:
    tables = matrix_schema()["definitions"]
    unlisted = {name: [row(key, table) for key in table["properties"]] for name, table in tables.items()}
    parts = [INTRODUCTION]
    for heading, names in SECTIONS.items():
        shared = [line for line in unlisted[names[0]] if all(line in unlisted[name] for name in names)]
        for name in names:
            unlisted[name] = [line for line in unlisted[name] if line not in shared]
        parts += [f"## {heading}", "\n".join(["| key | meaning |", "|---|---|", *shared])]
    if left_out := [name for name, lines in unlisted.items() if lines]:
        raise ValueError(f"add a section to SECTIONS for {', '.join(left_out)}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(keys_page(), encoding="utf-8")
