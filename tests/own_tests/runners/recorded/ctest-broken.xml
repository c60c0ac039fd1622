<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="(empty)"
	tests="7"
	failures="1"
	disabled="1"
	skipped="4"
	hostname=""
	time="0"
	timestamp="2026-12-25T21:04:45"
	>
	<testcase name="works" classname="works" time="0.0236119" status="run">
		<system-out>[NON-XML-CHAR-0x1B][32mok[NON-XML-CHAR-0x1B][0m [NON-UTF-8-BYTE-0xFF]
</system-out>
	</testcase>
	<testcase name="known" classname="known" time="0.0285374" status="fail">
		<failure message=""/>
		<system-out></system-out>
	</testcase>
	<testcase name="later" classname="later" time="0.0125787" status="notrun">
		<skipped message="SKIP_RETURN_CODE=77"/>
		<system-out></system-out>
	</testcase>
	<testcase name="off" classname="off" time="0" status="disabled">
		<system-out>Disabled</system-out>
	</testcase>
	<testcase name="broken" classname="broken" time="0" status="notrun">
		<skipped message="Unable to find executable"/>
		<system-out>Unable to find executable: no-such-program</system-out>
	</testcase>
	<testcase name="lacks-file" classname="lacks-file" time="0" status="notrun">
		<skipped message="Required Files Missing"/>
		<system-out>Unable to find required file: no-such-file</system-out>
	</testcase>
	<testcase name="needs-known" classname="needs-known" time="0" status="notrun">
		<skipped message="Fixture dependency failed"/>
		<system-out>Failed test dependencies: known</system-out>
	</testcase>
</testsuite>
