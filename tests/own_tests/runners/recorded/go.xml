<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="7" failures="4" errors="0" time="5.210184">
	<testsuite tests="7" failures="4" time="0.008000" name="kernels/add" timestamp="2026-12-25T21:04:45Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="kernels/add" name="TestKnown" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestKnown&#xA;    add_test.go:10: �[31m1 != 2�&#xA;--- FAIL: TestKnown (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="kernels/add" name="TestRetried" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestRetried&#xA;    add_test.go:16: not yet&#xA;--- FAIL: TestRetried (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="kernels/add" name="TestKnown" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestKnown&#xA;    add_test.go:10: �[31m1 != 2�&#xA;--- FAIL: TestKnown (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="kernels/add" name="TestKnown" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestKnown&#xA;    add_test.go:10: �[31m1 != 2�&#xA;--- FAIL: TestKnown (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="kernels/add" name="TestLater" time="0.000000">
			<skipped message="=== RUN   TestLater&#xA;    add_test.go:12: needs two GPUs&#xA;--- SKIP: TestLater (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="kernels/add" name="TestWorks" time="0.000000"></testcase>
		<testcase classname="kernels/add" name="TestRetried" time="0.000000"></testcase>
	</testsuite>
</testsuites>