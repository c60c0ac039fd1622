<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="4" failures="1" errors="0" uuid="036d6fbc-9460-4c8d-bb0f-45475bbb0c58" timestamp="2026-12-25T21:04:56.724+00:00" time="0.108">
    <testsuite name="kernels" tests="4" disabled="0" errors="0" failures="1">
        <testcase name="adds" classname="kernels" timestamp="2026-12-25T21:04:56.724+00:00" time="0.013">
        </testcase>
        <testcase name="known" classname="kernels" timestamp="2026-12-25T21:04:56.738+00:00" time="0.017">
            <failure message="thread &apos;known&apos; (16667) panicked at src/lib.rs:6:5" type="test failure with exit code 101">thread &apos;known&apos; (16667) panicked at src/lib.rs:6:5:
1 != 2
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <rerunFailure timestamp="2026-12-25T21:04:56.758+00:00" time="0.017" message="thread &apos;known&apos; (16669) panicked at src/lib.rs:6:5" type="test failure with exit code 101">thread &apos;known&apos; (16669) panicked at src/lib.rs:6:5:
1 != 2
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test known ... FAILED

failures:

failures:
    known

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.01s

</system-out>
                <system-err>
thread &apos;known&apos; (16669) panicked at src/lib.rs:6:5:
1 != 2
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </rerunFailure>
            <system-out>
running 1 test
test known ... FAILED

failures:

failures:
    known

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.00s

</system-out>
            <system-err>
thread &apos;known&apos; (16667) panicked at src/lib.rs:6:5:
1 != 2
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
        <testcase name="retried" classname="kernels" timestamp="2026-12-25T21:04:56.793+00:00" time="0.019">
            <flakyFailure timestamp="2026-12-25T21:04:56.775+00:00" time="0.016" message="thread &apos;retried&apos; (16671) panicked at src/lib.rs:15:5" type="test failure with exit code 101">thread &apos;retried&apos; (16671) panicked at src/lib.rs:15:5:
assertion failed: std::fs::create_dir(&quot;tried&quot;).is_err()
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test retried ... FAILED

failures:

failures:
    retried

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;retried&apos; (16671) panicked at src/lib.rs:15:5:
assertion failed: std::fs::create_dir(&quot;tried&quot;).is_err()
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </flakyFailure>
        </testcase>
        <testcase name="works" classname="kernels" timestamp="2026-12-25T21:04:56.813+00:00" time="0.017">
        </testcase>
    </testsuite>
</testsuites>
