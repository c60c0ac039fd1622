<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="4" failures="1" errors="0" time="0.113095879">
    <testsuite name="add.test.js" timestamp="2026-12-25T21:04:43.356Z" hostname="" tests="3" failures="1" errors="0" skipped="1" time="0.053852802">
        <testcase classname="add.test.js" name="works" time="0.017400727">
            <system-out>
[32mok[0m 

            </system-out>
        </testcase>
        <testcase classname="add.test.js" name="known" time="0.034482897">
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
    <testsuite name="late.test.js" timestamp="2026-12-25T21:04:43.442Z" hostname="" tests="1" failures="0" errors="0" skipped="0" time="0.059243077">
        <testcase classname="late.test.js" name="leaves a rejection" time="0.057832591">
        </testcase>
    </testsuite>
</testsuites>
