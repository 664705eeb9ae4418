"""The console in a real browser, and its metrics and probes. Set SCREENSHOTS to a folder to keep pictures."""

import http.client
import http.server
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from harness import await_value, wait_for
from harness.insight import repeating
from harness.processes import MORTAL, free_address, listens, unique

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture
def console(pytestconfig, broker):
    """The address of ordlog's own console, or of one that looks at Kafka."""
    if pytestconfig.option.broker != "kafka":
        yield broker.http
        return
    address = free_address()
    command = [pytestconfig.option.ordlog, "console", "-b", broker.address, "--http", address]
    with subprocess.Popen([*MORTAL, *command]) as process:
        wait_for("the console", lambda: listens(address) and get(address, "/ready")[0] == 200)
        yield address
        process.terminate()
    assert process.returncode == 0


@pytest.fixture
def page(browser, console):
    """Fails on any script error, and on any request that leaves the console."""
    page, faults = browser.new_page(viewport={"width": 1360, "height": 900}, base_url=f"http://{console}"), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(f"http://{console}/") or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def get(address, path, method="GET", **headers):
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, response.read().decode()


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def open_page(page, console, kind, name):
    wait_for("the next survey", lambda: get(console, f"/api/{kind}?name={name}")[0] == 200)
    page.goto(f"/#/{kind}/{name}")


def test_findings_lead_to_a_topic_and_a_group_that_stay_live(broker, insight, console, page):
    topic, group = broker.admin.create(12, name=unique("a-hot-topic")), unique("billing")
    insight.write("orders", topic, ("big" if i % 10 < 6 else f"t-{i % 200}" for i in range(10_000)))
    with insight.member("worker", group, topic, delay_s=0.02):
        page.goto("/")
        finding = page.get_by_role("article").filter(has_text=f"of {topic} is hot")
        more = page.get_by_role("button", name="Show more")
        wait_for("the finding", lambda: (more.is_visible() and more.click()) or finding.count())
        keep_picture(page, "overview")

        finding.get_by_role("link", name=topic).click()
        expect(page.get_by_role("table", name="hot keys").get_by_role("row").nth(1)).to_contain_text("big")
        page.get_by_label("Grow to").fill("16")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Recommended: 24")).to_be_visible()
        insight.write("orders", topic, ["big"] * 800)
        expect(page.get_by_text("7,000 records")).to_be_visible()
        keep_picture(page, "topic")

        page.get_by_role("table", name="groups", exact=True).get_by_role("link", name=group).click()
        expect(page.get_by_role("table", name="partitions").get_by_role("row")).to_have_count(13)
        expect(page.get_by_role("table", name="members")).to_contain_text("worker")
        expect(page.get_by_role("heading", name="worker on 127.0.0.1 joined")).to_be_visible()
        expect(page.get_by_role("img", name=re.compile("^Lag: now"))).to_be_visible()
        keep_picture(page, "group")

    page.get_by_role("link", name="Nodes").click()
    expect(page.get_by_role("table", name="nodes")).to_contain_text(broker.address)
    keep_picture(page, "nodes")


def test_a_thousand_partitions_can_be_walked_by_keyboard_in_either_theme(broker, insight, console, page):
    topic = broker.admin.create(1000)
    insight.write("orders", topic, (f"acc-{number}" for number in range(20_000)))
    page.emulate_media(color_scheme="dark")
    open_page(page, console, "topic", topic)
    cells = page.get_by_role("listbox", name="Partitions")
    expect(cells.get_by_role("option")).to_have_count(1000)
    for _ in range(12):
        if not cells.evaluate("cells => cells === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("region", name="Records")).to_contain_text("Partition 998")
    expect(page.get_by_role("table", name="records")).to_contain_text("acc-")
    expect(cells).to_be_focused()
    keep_picture(page, "dark")

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 18, 24)")
    page.get_by_role("button", name="Light").press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 246, 249)")
    broker.admin.delete(topic)
    expect(page.get_by_role("alert")).to_contain_text("there is no topic")


def test_keys_values_and_names_stay_text(broker, insight, console, page):
    topic, group = broker.admin.create(1), MARKUP + unique('/?#"\\')
    producer = insight.producer(MARKUP)
    producer.produce(topic, MARKUP, MARKUP, headers=[(MARKUP, b"\xff")])
    producer.flush()
    with insight.member("<b>member", group, topic):
        open_page(page, console, "topic", topic)
        expect(page.get_by_role("table", name="records").get_by_role("cell", name=MARKUP, exact=True)).to_have_count(2)
        page.get_by_role("table", name="groups", exact=True).get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(group)
        expect(page.get_by_role("table", name="members")).to_contain_text("<b>member")
        expect(page.locator("main img, main script, main b")).to_have_count(0)


def test_another_site_cannot_read_it(browser, console):
    port, page = console.split(":")[1], browser.new_page()
    assert page.goto(f"http://other.test:{port}/api/overview").status == 403
    site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank)
    site.timeout = 0.1
    with site, repeating(site.handle_request):
        page.goto(f"http://other.test:{site.server_port}/")
        read = "url => fetch(url).then(response => response.text(), () => 'refused')"
        assert page.evaluate(read, f"http://{console}/api/overview") == "refused"
    assert get(console, "/metrics", Sec_Fetch_Site="cross-site")[0] == 403
    assert get(console, "/api/overview", "POST")[0] == 405
    assert get(console, "/health", Host="probe.test") == (200, "alive\n")
    assert get(console, "/ready", Host="probe.test") == (200, "ready\n")


class Blank(http.server.BaseHTTPRequestHandler):
    timeout = 1

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_metrics_have_kafka_exporters_names(broker, insight, console, pytestconfig):
    topic, group = broker.admin.create(2), unique('odd "name"\\\n')
    insight.write("wallet", topic, ["acc-2"] * 50)
    broker.admin.commit(group, topic, {0: 45})

    def samples(**wanted):
        families = text_string_to_metric_families(get(console, "/metrics")[1])
        found = (sample for family in families for sample in family.samples)
        return {
            (each.name, each.labels.get("partition")): each.value
            for each in found
            if wanted.items() <= each.labels.items()
        }

    expected = {
        ("kafka_consumergroup_members", None): 0,
        ("kafka_consumergroup_current_offset", "0"): 45,
        ("kafka_consumergroup_current_offset", "1"): -1,
        ("kafka_consumergroup_current_offset_sum", None): 45,
        ("kafka_consumergroup_lag", "0"): 5,
        ("kafka_consumergroup_lag", "1"): -1,
        ("kafka_consumergroup_lag_sum", None): 5,
    }
    await_value("the group's metrics", lambda: samples(consumergroup=group), expected)
    own = samples(topic=topic)
    assert (own["kafka_topic_partitions", None], own["kafka_topic_partition_current_offset", "0"]) == (2, 50)
    assert (samples().get(("ordlog_journal_writes_total", None), 0) > 0) == (pytestconfig.option.broker != "kafka")
