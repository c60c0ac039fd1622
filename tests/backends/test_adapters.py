"""The .mjs adapter of the contract, in real browsers."""

import json
import math
import shutil

import pytest

from tests.backends.harness import ADAPTERS, header_of, in_order, project, run, statuses, tensor, write_matrix
from tests.support import ciflow

# (module (func (export "one") (result i32) i32.const 1))
ONE_WASM = bytes.fromhex("0061736d01000000 0105016000017f 03020100 070701036f6e650000 0a0601040041010b")

MOODS = {
    1: ("pass", ""),
    10: ("error", "RangeError: planted (at moody.mjs:17)"),
    11: ("error", "WebGPU error"),
    20: ("skip", "the adapter does not support it"),
    21: ("skip", "not on Sundays"),
    22: ("error", "`supports` returned undefined"),
    30: ("fallback", "no GPU dispatch"),
    31: ("fail", "2 of 2 wrong"),
    32: ("fail", "got Float64Array, and f32 comes as Float32Array"),
    33: ("fail", "wrong dtype: got f16, expected f32"),
    34: ("fail", "wrong length"),
    35: ("error", "with a typed array as data, not Array"),
    36: ("fail", "wrong shape"),
    37: ("pass", ""),
    17: ("error", "spoiling"),
    2: ("pass", ""),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")


@pytest.mark.parametrize("backend", ["chromium", "firefox"])
def test_each_way_to_answer_gets_its_own_verdict(tmp_path, backend):
    done, lines = run(tmp_path, backend, *project(tmp_path, MOODS))
    assert statuses(lines) == [status for status, _ in MOODS.values()]
    for line, (_, reason) in zip(lines, MOODS.values(), strict=True):
        assert reason in line.get("reason", "")
    assert done.returncode == 1
    assert "1 skipped: not on Sundays" in done.stdout


def test_inputs_come_typed_and_integers_are_compared_by_value(tmp_path):
    flags = project(tmp_path, [], "types.mjs")
    flips = [
        {"inputs": [tensor([0, 1, 1], dt)], "attrs": {"dims": [0]}, "outputs": [tensor([1, 1, 0], dt)]}
        for dt in ("F32", "F16", "BF16", "I32", "U32", "Bool")
    ]
    cases = {
        "argmax": [
            {"inputs": [tensor([1, 9, 2])], "outputs": [tensor([at], "I32", shape=[])]} for at in (1, 2)
        ],
        "eq": {"inputs": [tensor([1, 2]), tensor([1, 3])], "outputs": [tensor([1, 0], "Bool")]},
        "flip": flips,
        "masked_fill": {
            "inputs": [tensor([1, 2]), tensor([0, 1], "Bool")],
            "attrs": {"value": -math.inf},
            "outputs": [tensor([1, "-Infinity"])],
        },
    }
    exact = {"atol": 0, "rtol": 0}
    listed = {
        op: [{**one, **exact} for one in (c if isinstance(c, list) else [c])] for op, c in cases.items()
    }
    write(tmp_path, {"cases.json": listed})
    done, lines = run(tmp_path, "chromium", *flags)
    assert statuses(lines) == ["pass", "fail", *["pass"] * 8], done.stdout + done.stderr


def test_wasm_bare_imports_under_pnpm_and_the_imports_table(tmp_path):
    home = tmp_path / "my prøject #1"
    app = home / "app"
    store = "node_modules/.pnpm/linked@2.0.0/node_modules"
    one, two = "export const one = 1;", "export const one = 2;"
    exports = {".": {"node": "./two.js", "import": "./main.js"}, "./extra/*": "./lib/*.js"}
    write(
        home,
        {
            f"{store}/linked/package.json": {"version": "2.0.0", "exports": exports},
            f"{store}/linked/main.js": 'export { one } from "./lib/inner";',
            f"{store}/linked/two.js": two,
            f"{store}/linked/lib/inner.js": 'export { one } from "dependency";',
            f"{store}/linked/lib/lazy.js": one,
            f"{store}/dependency/index.js": one,
            "node_modules/dependency/index.js": two,
            "node_modules/replaced/index.js": two,
            "app/built/one.mjs": "\ufeff" + one + "\r\n",
            "app/one.txt": "1",
            "app/.env": "secret",
        },
    )
    (home / "node_modules/linked").symlink_to(home / store / "linked")
    (app / "one.wasm").write_bytes(ONE_WASM)
    for name in ("negate.mjs", "packaged.mjs"):
        shutil.copy(ADAPTERS / name, app)
    imports = 'imports = { replaced = "built/one.mjs", "prefix/" = "built" }'
    done = ciflow("run", write_matrix(app, "chromium", "packaged.mjs", more=imports), cwd=app)
    assert (done.returncode, statuses(in_order(app))) == (0, ["pass"]), done.stdout + done.stderr
    assert header_of(next(app.glob("ciflow-results/*")))["versions"]["linked"] == "2.0.0"


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("\nexport function run( {", 2, "(at bad.mjs:2)"),
        ("export const walk = 1;", 2, "exports no function `run`"),
        ('import "./gone.mjs";', 2, "gone.mjs does not exist"),
        ('import "@absent/package/part";', 3, "npm install @absent/package"),
        (
            'export const run = () => [], setup = () => { throw Error("no luck"); };',
            3,
            "no luck (at bad.mjs:1)",
        ),
    ],
)
def test_an_adapter_that_cannot_start_says_why(tmp_path, source, status, said):
    flags = project(tmp_path, [1])
    write(tmp_path, {"bad.mjs": source})
    done, lines = run(tmp_path, "chromium", *flags, "--library", "bad.mjs")
    assert (done.returncode, lines) == (status, [])
    assert said in done.stderr


def test_an_import_that_names_no_file_is_refused(tmp_path):
    project(tmp_path, [1])
    job = write_matrix(tmp_path, "chromium", "moody.mjs", more='imports = { lib = "dist/lib.js" }')
    done = ciflow("run", job, cwd=tmp_path)
    assert done.returncode == 2
    assert "maps lib to dist/lib.js, which is no file" in done.stderr
