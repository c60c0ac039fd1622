"""Opens the URL that chromium.py names, and stays until it is killed.

It is a process of its own because Playwright's calls cannot be interrupted, and hang with a hung browser.
"""

import json
import os
import sys

from playwright.sync_api import Error, sync_playwright


def main() -> None:
    order = json.loads(os.environ.pop("CIFLOW_LAUNCH"))
    with sync_playwright() as playwright:
        if not order["path"] and not os.access(playwright.chromium.executable_path, os.X_OK):
            order["path"] = order["otherwise"] or sys.exit(f"it is not installed; {order['remedy']}")
        try:
            browser = playwright.chromium.launch(
                executable_path=order["path"],
                # Playwright's default, the headless shell, computes in software even beside a real GPU.
                channel=None if order["path"] else "chromium",
                args=order["flags"],
                timeout=order["seconds"] * 1000,
            )
            page = browser.new_page()
            page.goto(order["url"], wait_until="commit", timeout=order["seconds"] * 1000)
            page.wait_for_event("close", timeout=0)
        except Error as error:
            first, *log = error.message.splitlines()
            complaints = [line.partition("[err] ")[2] for line in log if "[err] " in line]
            sys.exit("\n".join([first, *list(dict.fromkeys(complaints))[-3:]]))


if __name__ == "__main__":
    main()
