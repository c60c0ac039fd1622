<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="3" failures="1" errors="0" time="2.681030">
	<testsuite tests="3" failures="1" time="0.028000" name="kernels/add" timestamp="2026-12-25T21:04:50Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="kernels/add" name="TestRetried" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestRetried&#xA;    add_test.go:16: not yet&#xA;--- FAIL: TestRetried (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="kernels/add" name="TestWorks" time="0.000000"></testcase>
		<testcase classname="kernels/add" name="TestRetried" time="0.000000"></testcase>
	</testsuite>
</testsuites>