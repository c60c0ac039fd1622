# A worker takes a file at a time, and these would otherwise keep one busy after the others have finished.
SLOWEST = (
    "ops/test_builtin.py",
    "render/test_act.py",
    "backends/test_survival.py",
    "models/test_elsewhere.py",
    "devices/test_torch_suites.py",
    "models/test_tiers.py",
    "libraries/test_npm_libraries.py",
    "fuzz/test_runs.py",
    "backends/test_launchers.py",
    "starter/test_init.py",
    "fuzz/test_pages.py",
    "devices/test_opinfo.py",
    "cli/test_whole_path.py",
    "starter/test_installed.py",
)

# These run only with --long. With them, CI would come too near to its 20 minutes.
LONG = (
    "test_speed_in_a_browser_on_the_other_engine",
    "test_halves_pass_and_a_retry_is_flaky",
    "test_webdriver_opens_firefox_and_again_after_a_lost_device",
    "test_opinfo_runs_on_it",
    "test_a_failure_can_be_repeated",
    "test_a_crash_is_shrunk_and_the_other_ops_go_on",
    "test_a_library_comes_from_node_modules[onnxruntime-web-",
    "test_a_case_of_every_op_passes_unless_the_example_says_why_not[onnxruntime-web",
    "test_doctor_shows_what_runs_and_the_remedy_for_the_rest",
    "test_a_name_that_opinfo_lacks_is_bad_input",
    "test_a_wgsl_kernel_that_never_returns_is_found_in_its_batch",
    "test_the_builtin_library_passes_every_smoke_case[chromium-rest]",
    "test_the_pre_commit_hook_stops_a_stale_render",
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that CI has no time for")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.name.startswith(LONG)])
        items[:] = [item for item in items if not item.name.startswith(LONG)]
    items.sort(key=lambda item: not item.path.as_posix().endswith(SLOWEST))
