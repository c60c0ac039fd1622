<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="(empty)"
	tests="5"
	failures="1"
	disabled="1"
	skipped="2"
	hostname=""
	time="0"
	timestamp="2026-12-25T21:04:44"
	>
	<testcase name="works" classname="works" time="0.0325367" status="run">
		<system-out>[NON-XML-CHAR-0x1B][32mok[NON-XML-CHAR-0x1B][0m [NON-UTF-8-BYTE-0xFF]
</system-out>
	</testcase>
	<testcase name="known" classname="known" time="0.0123524" status="fail">
		<failure message=""/>
		<system-out></system-out>
	</testcase>
	<testcase name="later" classname="later" time="0.016266" status="notrun">
		<skipped message="SKIP_RETURN_CODE=77"/>
		<system-out></system-out>
	</testcase>
	<testcase name="off" classname="off" time="0" status="disabled">
		<system-out>Disabled</system-out>
	</testcase>
	<testcase name="needs-known" classname="needs-known" time="0" status="notrun">
		<skipped message="Fixture dependency failed"/>
		<system-out>Failed test dependencies: known</system-out>
	</testcase>
</testsuite>
