"""Chromium, through Playwright."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator

from ciflow.backends.host import START_SECONDS, Target
from ciflow.spec.errors import CannotRun
from ciflow.spec.platforms import Gpu

_REMEDY = (
    "install it (on Debian: apt-get install chromium; anywhere: playwright install chromium), "
    "or set CIFLOW_CHROMIUM to its path"
)


def _flags(gpu: Gpu | None) -> list[str]:
    flags = ["--enable-unsafe-webgpu"]
    if gpu is Gpu.SOFTWARE:
        flags.append("--use-webgpu-adapter=swiftshader")
    elif gpu is not None and sys.platform == "linux":  # with no hardware driver, these hang the browser
        flags += ["--use-angle=vulkan", "--enable-features=Vulkan", "--disable-vulkan-surface"]
    return flags


@contextlib.contextmanager
def launch(url: str, target: Target) -> Iterator[None]:
    from playwright.sync_api import Error, sync_playwright

    path = os.environ.get("CIFLOW_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(
                executable_path=path,
                # Playwright's default, the headless shell, computes in software even beside a real GPU.
                channel=None if path else "chromium",
                args=_flags(target.gpu),
                timeout=START_SECONDS * 1000,
            )
            browser.new_page().goto(url, wait_until="commit")
        except Error as error:
            raise CannotRun(f"cannot start chromium: {error.message.splitlines()[0]}", _REMEDY) from error
        try:
            yield
        finally:
            with contextlib.suppress(Error):
                browser.close()
