<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="3" failures="1" errors="1" time="1.481">
  <testsuite name="undefined" errors="0" failures="1" skipped="1" timestamp="2026-12-25T21:04:24" time="0.877" tests="3">
    <testcase classname=" works" name=" works" time="0.013" file="add.test.js">
    </testcase>
    <testcase classname=" known" name=" known" time="0.008" file="add.test.js">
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
  <testsuite name="broken.test.js" errors="1" failures="0" skipped="0" timestamp="1970-01-01T00:00:00" time="0" tests="0">
    <testcase classname="Test suite failed to run" name="broken.test.js" time="0" file="broken.test.js">
      <error>  ● Test suite failed to run

    Cannot find module &apos;./no-such-kernel.js&apos; from &apos;broken.test.js&apos;

    &gt; 1 | require(&quot;./no-such-kernel.js&quot;);
        | ^
      2 |
      3 | test(&quot;lost&quot;, () =&gt; {});
      4 |

      at Object.require (broken.test.js:1:1)
</error>
    </testcase>
    <testcase classname="Test suite failed to run" name="broken.test.js" time="0" file="broken.test.js">
      <failure>{&quot;code&quot;:&quot;MODULE_NOT_FOUND&quot;,&quot;hint&quot;:&quot;&quot;,&quot;requireStack&quot;:[&quot;./broken.test.js&quot;],&quot;siblingWithSimilarExtensionFound&quot;:false,&quot;moduleName&quot;:&quot;./no-such-kernel.js&quot;,&quot;_originalMessage&quot;:&quot;Cannot find module &apos;./no-such-kernel.js&apos; from &apos;broken.test.js&apos;&quot;}</failure>
    </testcase>
  </testsuite>
</testsuites>