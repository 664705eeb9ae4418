"""The suite's options and fixtures."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from harness import Broker
from harness.insight import Insight
from harness.secured import Secured


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--broker", help="`kafka`, or the path of an ordlog binary")
    parser.addoption("--ordlog", help="the path of the ordlog binary whose client commands are tested")
    parser.addoption("--nodes", type=int, choices=[1, 3], default=1, help="the size of the cluster")
    parser.addoption("--full", action="store_true", help="run the whole matrix")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.option.full:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    for item in items:
        if config.option.broker == "kafka" and item.get_closest_marker("ordlog_only"):
            item.add_marker(pytest.mark.skip(reason="Apache Kafka does not do this"))


@pytest.fixture(scope="session")
def shared_broker(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    with Broker(pytestconfig.option.broker, tmp_path_factory.mktemp("broker"), pytestconfig.option.nodes) as broker:
        yield broker


@pytest.fixture
def broker(shared_broker: Broker) -> Iterator[Broker]:
    """A running broker that other tests use too."""
    shared_broker.start_if_down()
    with shared_broker.in_use():
        yield shared_broker


@pytest.fixture
def own_broker(pytestconfig: pytest.Config, tmp_path: Path) -> Iterator[Broker]:
    """An empty broker, not yet started, for a test that configures or restarts it."""
    with Broker(pytestconfig.option.broker, tmp_path, pytestconfig.option.nodes) as broker, broker.in_use():
        yield broker


@pytest.fixture
def insight(pytestconfig: pytest.Config, broker: Broker) -> Insight:
    return Insight(pytestconfig.option.ordlog, broker.address)


@pytest.fixture
def own_insight(pytestconfig: pytest.Config, own_broker: Broker) -> Insight:
    return Insight(pytestconfig.option.ordlog, own_broker.address)


@pytest.fixture(scope="session")
def shared_secured(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Secured]:
    with Secured(pytestconfig.option.ordlog, tmp_path_factory.mktemp("secured"), pytestconfig.option.ordlog) as broker:
        yield broker


@pytest.fixture
def secured(shared_secured: Secured) -> Iterator[Secured]:
    """A running ordlog with ACLs and a listener for each way in, which other tests use too."""
    shared_secured.start_if_down()
    with shared_secured.in_use():
        yield shared_secured


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        # Another site's name leads to this machine, as after DNS rebinding, and no other name leads anywhere.
        rules = "--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
