import re

from tests.support.site import wait_for


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def focus(page):
    """As when the user comes back from another tab."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def hold(page, pattern, method):
    """Keeps such requests waiting, in the list that it returns."""
    held = []
    page.route(pattern, lambda r: held.append(r) if r.request.method == method else r.fallback())
    return held


def next_of(page, held):
    wait_for(lambda: page.wait_for_timeout(10) or held)
    return held.pop(0)


def act_on(page, action, *ids):
    """Runs an action of a list in the admin."""
    for row in ids:
        page.locator(f"input[name=_selected_action][value='{row}']").check()
    page.locator("select[name=action]").select_option(action)
    page.get_by_role("button", name=re.compile("^(Go|Run)$")).click()


def warns_on_leaving(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")
