<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="2" failures="1" errors="1" time="1.451745">
	<testsuite tests="2" failures="1" time="0.014000" name="kernels/add" timestamp="2026-12-25T21:04:53Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="kernels/add" name="TestKnown" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestKnown&#xA;    add_test.go:10: �[31m1 != 2�&#xA;--- FAIL: TestKnown (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="kernels/add" name="TestWorks" time="0.000000"></testcase>
	</testsuite>
</testsuites>