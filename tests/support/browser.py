"""Headless Chromium, kept off the network."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver

from tests.support.commands import eventually

_FLAGS = (
    "headless",
    "disable-gpu",
    "disable-quic",
    "no-first-run",
    "disable-sync",
    "disable-background-networking",
    "disable-component-update",
    "disable-dev-shm-usage",
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "window-size=1360,1100",
)


@contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        assert not os.environ.get("GANGLINE_REQUIRE_SANDBOX"), "chromium is not installed"
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def text_of(browser, selector="body"):
    script = "return document.querySelector(arguments[0])?.innerText ?? ''"
    return browser.execute_script(script, selector)


def shows(browser, words, selector="body"):
    """Returns the element's text, once it has these words."""
    return eventually(lambda: words in (text := text_of(browser, selector)) and text)


def click(browser, selector):
    browser.find_element("css selector", selector).click()


def hurry(browser):
    """Has the dashboard ask again now, as it does when its tab is returned to."""
    browser.execute_script("document.dispatchEvent(new Event('visibilitychange'))")


def set_scheme(browser, scheme):
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def set_width(browser, width):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def errors_of(browser):
    return [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
