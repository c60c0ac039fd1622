<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="4" failures="1" errors="0" time="1.798">
  <testsuite name="undefined" errors="0" failures="1" skipped="1" timestamp="2026-12-25T21:04:21" time="0.908" tests="3">
    <testcase classname=" works" name=" works" time="0.014" file="add.test.js">
    </testcase>
    <testcase classname=" known" name=" known" time="0.012" file="add.test.js">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: &quot;2&quot;
Received: &quot;1&quot;
    at Object.toBe (./add.test.js:2:41)
    at new Promise (&lt;anonymous&gt;)
</failure>
    </testcase>
    <testcase classname=" later" name=" later" time="0" file="add.test.js">
      <skipped/>
    </testcase>
  </testsuite>
  <testsuite name="undefined" errors="0" failures="0" skipped="0" timestamp="2026-12-25T21:04:22" time="0.232" tests="1">
    <testcase classname=" works" name=" works" time="0.001" file="mul.test.js">
    </testcase>
  </testsuite>
</testsuites>