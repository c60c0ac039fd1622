<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="4" failures="1" errors="0" time="0.055131661">
    <testsuite name="add.test.js" timestamp="2026-12-25T21:04:33.474Z" hostname="" tests="3" failures="1" errors="0" skipped="1" time="0.048171104">
        <testcase classname="add.test.js" name="works" time="0.012127147">
            <system-out>
[32mok[0m 

            </system-out>
        </testcase>
        <testcase classname="add.test.js" name="known" time="0.03184381">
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
    <testsuite name="mul.test.js" timestamp="2026-12-25T21:04:33.546Z" hostname="" tests="1" failures="0" errors="0" skipped="0" time="0.006960557">
        <testcase classname="mul.test.js" name="works" time="0.001034344">
        </testcase>
    </testsuite>
</testsuites>
