import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.shell import open_shell
from tests.support.site import PASSWORD, give_up

expect.set_options(timeout=60_000)

COPY_MODEL = """
model = Model.objects.get(pk={})
(plan,) = model.plans.all()
model.pk = plan.pk = None
model.save()
plan.model = model
plan.save()
print(model.pk)
"""


def find_chromium(playwright):
    # The headless shell draws no window around each page, and so takes under half the CPU time.
    usual = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    names = (os.environ.get("STAGECUT_CHROMIUM"), *usual)
    found = next(filter(None, (shutil.which(name) for name in names if name)), None)
    own = Path(playwright.chromium.executable_path)
    if not found and not own.exists():
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=False)
    return found or (own if own.exists() else None)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        chromium = find_chromium(playwright)
        if chromium is None:
            give_up("Chromium was not found and could not be installed. Set STAGECUT_CHROMIUM.")
        with playwright.chromium.launch(
            executable_path=chromium, args=["--disable-quic"]
        ) as opened:
            yield opened


@pytest.fixture
def visitor(browser):
    """A page that has not signed in. Any error in its scripts fails the test."""
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda m: m.type == "error" and problems.append(m.text))
        yield page
    assert [text for text in problems if "status of 4" not in text] == []


@pytest.fixture(scope="session")
def cookies():
    """Of the last sign-in. Hashing the password again would take each test a second or two."""
    return []


@pytest.fixture
def page(visitor, site, cookies):
    visitor.context.add_cookies(cookies)
    visitor.goto(site.url)
    if "/accounts/login/" in visitor.url:
        visitor.get_by_label("Username").fill("admin")
        visitor.get_by_label("Password").fill(PASSWORD)
        visitor.get_by_role("button", name="Sign in").click()
    expect(visitor.get_by_role("heading", name="Library")).to_be_visible()
    cookies[:] = visitor.context.cookies()
    return visitor


@pytest.fixture(scope="package")
def shell(site):
    """For rows that no request can make."""
    with open_shell(site) as run:
        yield run


@pytest.fixture(scope="package")
def new_model(owner, shell):
    """Gives the id of a test's own copy of a zoo model, which is imported only once."""
    imported = functools.cache(owner.imported)
    return lambda name: int(shell(COPY_MODEL.format(imported(name))))


@pytest.fixture
def studio(page, site, owner, new_model):
    """Opens a zoo model or a file in the studio, and returns its id."""

    def open_model(model):
        model_id = owner.imported(model) if isinstance(model, Path) else new_model(model)
        page.goto(f"{site.url}/models/{model_id}/")
        page.wait_for_selector("[data-graph-ready]")
        return model_id

    return open_model


@pytest.fixture(scope="module")
def lenet(new_model):
    return new_model("lenet5")


@pytest.fixture
def opened(page, site, owner, lenet):
    """Opens a new plan of LeNet-5, and gives a function that reads its stages once saved."""

    def open_plan(**fields):
        plan = owner.create("plans/", model=lenet, **fields)
        page.goto(f"{site.url}/models/{lenet}/?plan={plan['id']}")
        page.wait_for_selector("[data-graph-ready]")

        def stored():
            expect(page.locator(".toolbar > [role=status]")).not_to_contain_text("Saving")
            return owner.get(f"plans/{plan['id']}/").json()["stages"]

        return stored

    return open_plan
