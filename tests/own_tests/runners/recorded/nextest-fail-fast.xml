<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="2" failures="1" errors="0" uuid="7b29d8b1-7974-400a-97c7-32d2b2ef13d9" timestamp="2026-12-25T21:04:58.484+00:00" time="0.086">
    <testsuite name="kernels" tests="2" disabled="0" errors="0" failures="1">
        <testcase name="adds" classname="kernels" timestamp="2026-12-25T21:04:58.486+00:00" time="0.033">
        </testcase>
        <testcase name="known" classname="kernels" timestamp="2026-12-25T21:04:58.519+00:00" time="0.044">
            <failure message="thread &apos;known&apos; (16783) panicked at src/lib.rs:6:5" type="test failure with exit code 101">thread &apos;known&apos; (16783) panicked at src/lib.rs:6:5:
1 != 2
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <system-out>
running 1 test
test known ... FAILED

failures:

failures:
    known

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.02s

</system-out>
            <system-err>
thread &apos;known&apos; (16783) panicked at src/lib.rs:6:5:
1 != 2
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
    </testsuite>
</testsuites>
