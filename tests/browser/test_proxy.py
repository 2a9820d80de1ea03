"""HTTPS behind a real nginx."""

import io
import re
import ssl
import zipfile

import httpx
import keras
import pytest
from playwright.sync_api import expect

from tests.support.production import make_site
from tests.support.proxy import nginx
from tests.support.site import PASSWORD

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """127.0.0.2 stands for the gateway of a container's network."""
    folder = tmp_path_factory.mktemp("proxied")
    with make_site(folder, HTTPS=1, TRUSTED_PROXIES="127.0.0.2/31") as running:
        yield running


def test_the_dashboard_works_behind_the_manuals_nginx(site, browser, tmp_path):
    # Larger than the megabyte that nginx allows by default.
    keras.Sequential([keras.Input((1000,)), keras.layers.Dense(800)]).save(tmp_path / "m.keras")
    with (
        nginx(tmp_path, site, "127.0.0.2") as url,
        browser.new_context(ignore_https_errors=True, base_url=url) as context,
    ):
        page, frames = context.new_page(), []
        page.on("websocket", lambda socket: socket.on("framereceived", lambda f: frames.append(f)))
        page.goto("/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="Library")).to_be_visible()
        assert {cookie["secure"] for cookie in context.cookies()} == {True}

        page.locator("input[type=file]").first.set_input_files(tmp_path / "m.keras")
        page.wait_for_selector("[data-graph-ready]", timeout=120_000)
        page.get_by_role("button", name="Partition", exact=True).click()
        link = page.locator("a[href*='bundle.zip']").first
        expect(link).to_have_attribute("href", re.compile(f"^{url}/"))
        bundle = context.request.get(link.get_attribute("href")).body()
        assert "run.py" in zipfile.ZipFile(io.BytesIO(bundle)).namelist()
        assert any('"finished"' in frame for frame in frames)

        forged = context.request.post("/api/v1/tokens/", data={"name": "without a CSRF token"})
        assert forged.status == 403
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    plain = httpx.get(site.url, trust_env=False)
    assert plain.headers["Location"].startswith("https://")


def test_a_proxy_that_is_not_trusted_is_named_and_nothing_loops(site, tmp_path):
    with nginx(tmp_path, site, "127.0.0.4") as url:
        verify = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
        with httpx.Client(base_url=url, verify=verify, trust_env=False) as client:
            assert client.get("/healthz").status_code == 200
            assert client.get("/api/v1/models/").json()["code"] == "untrusted_proxy"
            assert re.search("at 127.0.0.4.*STAGECUT_TRUSTED_PROXIES", client.get("/").text)
