<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="4" failures="2" errors="0" time="0.038922082">
    <testsuite name="add.test.js" timestamp="2026-12-25T21:04:38.226Z" hostname="" tests="3" failures="1" errors="0" skipped="1" time="0.038922082">
        <testcase classname="add.test.js" name="works" time="0.002569845">
            <system-out>
[32mok[0m 

            </system-out>
        </testcase>
        <testcase classname="add.test.js" name="known" time="0.032822309">
            <failure message="expected &apos;\u001b[31m1&apos; to be &apos;2&apos; // Object.is equality" type="AssertionError">
AssertionError: expected &apos;\u001b[31m1&apos; to be &apos;2&apos; // Object.is equality

Expected: &quot;2&quot;
Received: &quot;1&quot;

 ❯ add.test.js:2:41
            </failure>
        </testcase>
        <testcase classname="add.test.js" name="later" time="0">
            <skipped/>
        </testcase>
    </testsuite>
    <testsuite name="broken.test.js" timestamp="2026-12-25T21:04:38.286Z" hostname="" tests="1" failures="1" errors="0" skipped="0" time="0">
        <testcase classname="broken.test.js" name="broken.test.js" time="0">
            <failure message="Cannot find module &apos;./no-such-kernel.js&apos;
Require stack:
- ./broken.test.js" type="Error">
Error: Cannot find module &apos;./no-such-kernel.js&apos;
Require stack:
- ./broken.test.js
 ❯ broken.test.js:1:1

⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯
Serialized Error: { code: &apos;MODULE_NOT_FOUND&apos;, requireStack: [ &apos;./broken.test.js&apos; ] }
            </failure>
        </testcase>
    </testsuite>
</testsuites>
