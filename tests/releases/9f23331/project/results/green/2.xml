<testsuites tests="2" failures="1"><testsuite name="part2" tests="2" failures="1">
  <testcase classname="Add" name="small" file="add_test.cpp" time="0.5"/>
  <testcase classname="Add" name="known" file="add_test.cpp"><failure message="1 != 2"/></testcase>
</testsuite></testsuites>
