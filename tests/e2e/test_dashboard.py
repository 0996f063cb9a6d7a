"""The dashboard, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from support import amqp, wait_until
from support.lines import fill, line, parked

MARKUP = "<img src=x onerror=alert(1)>"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.driver.execute_script("const node = document.querySelector(arguments[0]);"
                                          "return node?.checkVisibility() ? node.innerText : ''", selector)

    def wait_text(self, selector, text):
        wait_until(lambda: text in self.text(selector), 30, f"{text!r} in {selector}")

    def click(self, selector, label):
        """In one script, since polling may replace the button."""
        script = """const found = [...document.querySelectorAll(`${arguments[0]} button`)].find(
                        (each) => each.innerText.includes(arguments[1]) && each.checkVisibility() && !each.disabled);
                    found?.click();
                    return Boolean(found);"""
        wait_until(lambda: self.driver.execute_script(script, selector, label), 30, f"{label!r} in {selector}")

    def sign_in(self, tarry):
        self.driver.get(f"http://127.0.0.1:{tarry.http_port}/")
        self.wait_text("#sign-in", "api-token")
        self.find("#token").send_keys(tarry.token + "\n")
        self.wait_text("#health", "Broker up")

    def search(self, text):
        self.find("#search input").clear()
        self.find("#search input").send_keys(text + "\n")

    def confirm(self, label, outcome):
        self.click("#change", label)
        self.wait_text("#change", outcome)
        self.click("#change", "Close")

    def chart(self, name, series=0):
        return self.driver.execute_script(
            "return Chart.getChart(arguments[0]).data.datasets[arguments[1]].data", f"{name}-chart", series)

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


@pytest.fixture
def page(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
             "disable-component-update", "disable-sync", "disable-dev-shm-usage", "window-size=1400,1200",
             "lang=en-US", f"user-data-dir={tmp_path / 'chromium'}"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument("--" + flag)
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield Page(driver)


def test_an_operator_finds_and_steers_messages(tarry, channel, vhost, page):
    page.sign_in(tarry)
    page.wait_text("#messages", "No messages are held")

    amqp.declare_queue(channel, "q", amqp.declare_delayed(channel, MARKUP))
    amqp.publish(channel, MARKUP, "q", MARKUP.encode(), 600_000, {"x-delay-key": "1042", MARKUP: MARKUP})
    fill(tarry, [line(vhost, 1200, key=f"k{n}") for n in range(30)] +
         [line(vhost, exchange_base64="/w==", key=MARKUP, **parked(MARKUP))])
    page.wait_text("#exchanges", MARKUP)
    page.wait_text("#parked .reason", MARKUP)
    wait_until(lambda: sum(page.chart("due")) == 31, 30, "the chart of what falls due")
    page.click("#messages-card", "More")
    page.wait_text("#found", "32 messages")

    page.search("1042")
    page.wait_text("#found", "1 message")
    page.click("#messages", "…")
    page.wait_text("#detail pre", MARKUP)
    assert page.text("#detail").count(MARKUP) == 4
    assert not page.driver.find_elements(By.CSS_SELECTOR, "main img, dialog img")
    page.click("#detail", "Release")
    page.confirm("Release", "Released 1 message")
    assert amqp.receive_one(channel).body == MARKUP.encode()
    wait_until(lambda: any(point["y"] for point in page.chart("rate", 1)), 30, "the release in the chart")
    assert any(point["y"] is not None for point in page.chart("lateness"))

    page.search("k7")
    page.wait_text("#messages", "k7")
    page.click("#messages", "Reschedule")
    page.wait_text("#change", "1 message matches")
    page.find("#change-to").send_keys("2d")
    page.confirm("Reschedule", "Rescheduled 1 message")
    assert [message["key"] for message in tarry.messages("--due-after", "1d")] == ["k7"]

    page.click("#exchanges", "\\xff")
    page.wait_text("#messages", "parked")
    page.click("#bulk", "Cancel")
    page.confirm("Cancel", "Cancelled 1 message")
    Select(page.find("#search [name=exchange]")).select_by_index(0)
    page.wait_text("#found", "25 messages")
    page.click("#bulk", "Cancel")
    page.wait_text("#change", "30 messages match")
    page.click("#change", "Close")
    assert len(tarry.messages()) == 30

    page.click("#exchanges", "Pause")
    page.wait_text("#alerts", "Release is paused for exchange (default)")
    page.click("main", "Resume all")
    tarry.wait_metric("paused", 0)

    loaded = page.driver.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert all(url.startswith(f"http://127.0.0.1:{tarry.http_port}/") for url in loaded)
    assert "default-src 'none'" in tarry.http("/").headers["Content-Security-Policy"]
    assert page.errors() == []

    tarry.stop()
    page.wait_text("#alerts", "tarry does not answer")
    (tarry.data_dir / "api-token").unlink()
    tarry.start()
    page.wait_text("#sign-in", "not this tarry's token")
    assert page.text("main") == ""
