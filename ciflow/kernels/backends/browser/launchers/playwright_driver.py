"""Opens the URL that chromium.py names, and stays until it is killed.

It is a process of its own because Playwright's calls cannot be interrupted, and hang with a hung browser.
Given a URL `unix:PATH`, it opens one page after another for kept.py, which connects to that socket.
"""

import json
import os
import select
import socket
import sys
import time
from contextlib import suppress
from multiprocessing import connection as connections
from typing import NamedTuple

from playwright.sync_api import CDPSession, Error, sync_playwright

_READY_TABS = 2
"""A run may try the last failures in one page, and then all cases in another."""
_QUIET_SECONDS = 0.3
"""Opening a tab would slow a run that is only between two pages."""


class _Tab(NamedTuple):
    context: dict[str, str]
    target: dict[str, str]


def _open(session: CDPSession, url: str) -> _Tab:
    """Not new_page: the inspector that comes with it would copy and keep all that the page fetches."""
    context = session.send("Target.createBrowserContext")
    return _Tab(context, session.send("Target.createTarget", {"url": url, **context}))


def _navigate(session: CDPSession, tab: _Tab, url: str) -> None:
    message = json.dumps({"id": 1, "method": "Page.navigate", "params": {"url": url}})
    try:
        attached = session.send("Target.attachToTarget", tab.target)
        session.send("Target.sendMessageToTarget", {**attached, "message": message})
    except Error:  # the tab has gone, or the browser lacks that deprecated command
        session.send("Target.createTarget", {"url": url, **tab.context})


def _serve(session: CDPSession, listener: socket.socket) -> None:
    """Each page has its own cache, storage and process. It ends unless the last page was left idle."""
    blank_tabs: list[_Tab] = []
    with listener, suppress(EOFError, OSError):
        while True:
            select.select([listener], [], [], _QUIET_SECONDS)
            while len(blank_tabs) < _READY_TABS and not select.select([listener], [], [], 0)[0]:
                blank_tabs.append(_open(session, "about:blank"))
            with connections.Connection(listener.accept()[0].detach()) as connection:
                url = connection.recv_bytes().decode()
                if blank_tabs:
                    tab = blank_tabs.pop()
                    _navigate(session, tab, url)
                else:
                    tab = _open(session, url)
                connection.send_bytes(b"opened")
                connection.recv_bytes()
                session.send("Target.disposeBrowserContext", tab.context)


def main() -> None:
    options = json.loads(os.environ.pop("CIFLOW_LAUNCH"))
    scheme, _, address = options["url"].partition(":")
    listener = socket.create_server(address, family=socket.AF_UNIX) if scheme == "unix" else None
    with sync_playwright() as playwright:
        if not options["path"] and not os.access(playwright.chromium.executable_path, os.X_OK):
            if not options["fallback_path"]:
                sys.exit(f"it is not installed; {options['remedy']}")
            options["path"] = options["fallback_path"]
        try:
            browser = playwright.chromium.launch(
                executable_path=options["path"],
                # Playwright's default, the headless shell, computes in software even beside a real GPU.
                channel=None if options["path"] else "chromium",
                args=options["flags"],
                timeout=options["seconds"] * 1000,
            )
            session = browser.new_browser_cdp_session()
            if listener:
                _serve(session, listener)
                return
            _open(session, options["url"])
            while True:
                time.sleep(1)
                session.send("Browser.getVersion")  # it fails once the browser is gone
        except Error as error:
            first, *log = error.message.splitlines()
            complaints = [line.partition("[err] ")[2] for line in log if "[err] " in line]
            sys.exit("\n".join([first, *list(dict.fromkeys(complaints))[-3:]]))


if __name__ == "__main__":
    main()
