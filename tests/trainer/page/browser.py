"""Drives the page as a person would."""

import time

from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

_IS_READY = """
    const {state} = await import("./static/review/state.js");
    return !state.isBusy && state.about.queues.length > 0 && [...document.images].every((image) => image.complete);
"""


class Page:
    def __init__(self, driver):
        self.driver = driver

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.one(selector).text

    def until(self, holds, seconds=60):
        return WebDriverWait(self.driver, seconds, 0.02, [WebDriverException]).until(lambda _: holds())

    def settle(self):
        self.until(lambda: self.driver.execute_script(_IS_READY))

    def type(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def press(self, *keys):
        """Take a look first, which is what tells an answer from a slip."""
        self.settle()
        time.sleep(0.31)
        self.type(*keys)
        self.settle()

    def undo(self):
        ActionChains(self.driver).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()
        self.settle()

    def click(self, selector):
        self.until(lambda: self.one(selector).click() is None)

    def open_queue(self, name):
        self.settle()
        self.click(f"#queues [value={name}]")
        self.until(lambda: self.one("#queues [aria-current=true]").get_attribute("value") == name)
        self.settle()

    def place(self):
        return next(
            (place for place, card in enumerate(self.all(".card")) if "current" in card.get_attribute("class")), None
        )

    def faults(self):
        """Return the script's errors. A refused request is logged as one too, and is not."""
        logged = [entry for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]
        return [entry["message"] for entry in logged if entry["source"] != "network"]

    def is_wider_than_its_window(self):
        return self.driver.execute_script("return document.documentElement.scrollWidth > innerWidth")

    def set_width(self, width):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
