"""The console of a secured ordlog, over HTTPS."""

from dataclasses import dataclass, replace

import pytest
from playwright.sync_api import expect

from harness import wait_for
from harness.logins import Login
from harness.processes import unique

pytestmark = pytest.mark.ordlog_only

TOPIC_PAGES, GROUP_PAGES = ["topic", "keys", "records"], ["group", "lag", "rebalances"]
GENERAL = ["/api/overview", "/api/findings", "/api/nodes", "/metrics"]


@dataclass
class Scene:
    """A user who may read `topic` and see `group`. Each name that it may not see has `hidden` in it."""

    login: Login
    topic: str
    group: str
    hidden_topic: str
    hidden_group: str

    def own_paths(self):
        return GENERAL + paths(self.topic, self.group)


def paths(topic, group):
    return [f"/api/{page}?name={topic}" for page in TOPIC_PAGES] + [f"/api/{page}?name={group}" for page in GROUP_PAGES]


@pytest.fixture
def scene(secured):
    topic, hidden_topic = secured.create(6, "orders"), secured.create(6, "hidden-topic")
    scene = Scene(secured.add_user("plain"), topic, unique("billing"), hidden_topic, unique("hidden-group"))
    # One key takes nearly all, so that the doctor has a finding with that key in it.
    lines = "".join(f"private-key-{0 if n % 10 else n}:private-value\n" for n in range(5000))
    for name in topic, hidden_topic:
        secured.run(f"produce {name} -K : -H private-header=1", stdin=lines)
    for group in scene.group, scene.hidden_group:
        secured.run(f"consume {topic} {hidden_topic} -g {group} -c 100")
    secured.allow(scene.login, f"--operation describe --topic {topic} --group {scene.group}")
    # What the super user has been shown must not be served to the next user.
    await_answer(secured, secured.root, "/api/overview", scene.hidden_group)
    await_answer(secured, secured.root, "/api/findings", hidden_topic)
    await_answer(secured, secured.root, "/metrics", scene.hidden_group)
    await_answer(secured, secured.root, f"/api/keys?name={topic}", "private-key-0")
    return scene


def await_answer(secured, login, path, text):
    wait_for(f"{text} in {path}", lambda: text in secured.https(secured.http, path, login)[1])


@pytest.fixture
def open_as(browser, secured):
    """Chromium does not know the authority. `Secured.https` verifies the certificate."""
    pages, faults = [], []

    def open_page(login):
        credentials = login and {"username": login.user, "password": login.password}
        url = f"https://{secured.http}"
        pages.append(browser.new_page(base_url=url, ignore_https_errors=True, http_credentials=credentials))
        pages[-1].on("pageerror", lambda error: faults.append(error))
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def test_only_the_probes_answer_without_a_login(secured, open_as):
    guesser = replace(secured.add_user("plain"), password="a-wrong-guess")
    for path in ["/", "/app.js", "/no-such-page", *GENERAL, *paths("orders", "billing")]:
        assert (path, secured.https(secured.http, path)[0]) == (path, 401)
    assert secured.https(secured.http, "/metrics", guesser)[0] == 401
    assert open_as(guesser).goto("/").status == 401
    page = open_as(None)
    assert [page.goto(path).text() for path in ["/health", "/ready"]] == ["alive\n", "ready\n"]


def test_a_user_sees_only_its_own_topics_and_groups(secured, scene, open_as):
    secured.allow(scene.login, f"--operation read --topic {scene.topic}")
    page = open_as(scene.login)
    main = page.locator("main")
    page.goto("/")
    expect(page.get_by_role("link", name=scene.group).first).to_be_visible()
    expect(page.get_by_role("article").filter(has_text=scene.topic).first).to_be_visible()
    assert "hidden" not in main.inner_text()
    page.get_by_role("link", name=scene.topic).first.click()
    expect(page.get_by_role("table", name="records")).to_contain_text("private-value")
    expect(page.get_by_role("table", name="hot keys")).to_contain_text("private-key-0")
    assert "hidden" not in main.inner_text()
    page.get_by_role("table", name="groups", exact=True).get_by_role("link", name=scene.group).click()
    expect(page.get_by_role("table", name="partitions")).to_contain_text(scene.topic)
    assert "hidden" not in main.inner_text()
    page.get_by_role("link", name="Nodes").click()
    expect(page.get_by_role("table", name="nodes")).to_contain_text(secured.root.address)
    assert "hidden" not in main.inner_text()
    page.goto(f"/#/topic/{scene.hidden_topic}")
    expect(page.get_by_role("alert")).to_contain_text("there is no topic")

    answers = {path: secured.https(secured.http, path, scene.login) for path in scene.own_paths()}
    assert {path: answer for path, answer in answers.items() if answer[0] != 200 or "hidden" in answer[1]} == {}
    assert f'consumergroup="{scene.group}"' in answers["/metrics"][1]
    assert f'topic="{scene.topic}"' in answers["/metrics"][1]
    for path in paths(scene.hidden_topic, scene.hidden_group):
        assert secured.https(secured.http, path, scene.login)[0] != 200, path


def test_describe_without_read_shows_no_key_or_value(secured, scene, open_as):
    page = open_as(scene.login)
    page.goto(f"/#/topic/{scene.topic}")
    expect(page.get_by_role("listbox", name="Partitions").get_by_role("option")).to_have_count(6)
    expect(page.get_by_role("alert")).to_contain_text("ACL")
    assert "private" not in page.content()

    await_answer(secured, scene.login, "/api/findings", scene.topic)
    every_partition = [f"/api/records?name={scene.topic}&partition={number}" for number in range(6)]
    answers = {path: secured.https(secured.http, path, scene.login)[1] for path in scene.own_paths() + every_partition}
    assert {path: text for path, text in answers.items() if "private" in text} == {}
