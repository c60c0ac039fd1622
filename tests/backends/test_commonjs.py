"""Packages whose entry is CommonJS, and what a JavaScript library sees of features and limits."""

import json

import pytest

from tests.backends.harness import in_order, project, run, statuses, write_matrix
from tests.support import ciflow

PACKAGES = {
    "old/package.json": json.dumps(
        {"main": "lib/main", "browser": {"fs": False, "./lib/node.js": "./lib/web.js"}}
    ),
    "old/lib/main.js": """#!/usr/bin/env node
/*
import { sign } from "old";
*/
sloppy = require("./data.json").one;
exports.early = 1;
const fs = require("fs");
try { require("absent"); } catch (error) { exports.missed = error.code; }
if (fs.readFileSync || process.env.NODE_ENV !== "production") throw new Error("this is no browser");
for (const name of ["sign"]) exports[name] =
  -sloppy * require("./node") * require("dual") * require("./cycle");""",
    "old/lib/data.json": '{"one": 1}',
    "old/lib/node.js": "module.exports = 5;",
    "old/lib/web.js": "module.exports = 1;",
    "old/lib/cycle.js": 'module.exports = require("./main").early;',
    "dual/package.json": json.dumps({"exports": {"import": "./wrong.mjs", "require": "./right.cjs"}}),
    "dual/right.cjs": "module.exports = 1;",
    "umd/index.js": '!function(r,f){"object"==typeof exports?f(exports):f(r.u={})}'
    "(this,function(e){e.__esModule=!0,e.default=1})",
    "broken/index.js": 'exports.x = require("node:fs");',
}
ADAPTER = """import all, { sign } from "old";
import * as namespace from "old";
import one from "umd";
import { compute, openDevice } from "./negate.mjs";
// Nothing comes of: import "broken"
export async function run({ inputs: [x] }) {
  const factor = sign * one * all.early * namespace["early"] * (all.missed === "MODULE_NOT_FOUND");
  return [{ ...x, data: await compute(await openDevice(), x.data, `x[i] *= ${factor};`) }];
}"""


def write(folder, adapter):
    flags = project(folder, [1])
    for name, text in PACKAGES.items():
        (folder / "node_modules" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "node_modules" / name).write_text(text)
    (folder / "moody.mjs").write_text(adapter)
    return flags


@pytest.mark.parametrize("backend", ["chromium", "firefox"])
def test_commonjs_loads_with_no_imports_table(tmp_path, backend):
    done, lines = run(tmp_path, backend, *write(tmp_path, ADAPTER))
    assert statuses(lines) == ["pass"], done.stdout + done.stderr


def test_a_package_that_needs_node_says_so(tmp_path):
    done, _ = run(tmp_path, "chromium", *write(tmp_path, 'import { x } from "broken";'))
    assert done.returncode == 2 and "cannot require node:fs in a browser" in done.stderr


def test_a_library_sees_and_gets_only_what_the_suite_offers(tmp_path):
    (tmp_path / "adapter.mjs").write_text("""export async function supports() {
      const adapter = await navigator.gpu.requestAdapter();
      const given = (wish) => adapter.requestDevice(wish).then(() => "given", (error) => error.name);
      return [
        adapter.features.has("subgroups"), adapter.limits.maxComputeWorkgroupStorageSize,
        await given({ requiredFeatures: ["subgroups"] }),
        await given({ requiredLimits: { maxComputeWorkgroupStorageSize: 32768 } }),
      ].join(" ");
    }
    export const run = () => [];""")
    more = 'hide_features = "subgroups"\nlimits = "default"'
    ciflow("run", write_matrix(tmp_path, "chromium", "adapter.mjs", more=more), cwd=tmp_path)
    assert in_order(tmp_path)[0]["reason"] == "false 16384 TypeError OperationError"
