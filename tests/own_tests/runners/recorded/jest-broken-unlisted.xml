<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="3" failures="1" errors="0" time="2.067">
  <testsuite name="undefined" errors="0" failures="1" skipped="1" timestamp="2026-12-25T21:04:27" time="1.297" tests="3">
    <testcase classname=" works" name=" works" time="0.024">
    </testcase>
    <testcase classname=" known" name=" known" time="0.014">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: &quot;2&quot;
Received: &quot;1&quot;
    at Object.toBe (./add.test.js:2:41)
    at new Promise (&lt;anonymous&gt;)
</failure>
    </testcase>
    <testcase classname=" later" name=" later" time="0">
      <skipped/>
    </testcase>
  </testsuite>
</testsuites>