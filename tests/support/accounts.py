"""Users with passwords, made through the admin, and their sessions without a browser."""

import re
import uuid

import httpx

from tests.support.site import PASSWORD, Client

RIGHTS = {"is_active": "on", "is_staff": "on", "is_superuser": "on"}
NO_LIMITS = {"allowance-TOTAL_FORMS": 0, "allowance-INITIAL_FORMS": 0}


class Session(httpx.Client):
    def __init__(self, site, name):
        super().__init__(base_url=site.url, trust_env=False, follow_redirects=True, timeout=60)
        self.get("/accounts/login/")
        assert self.submit("/accounts/login/", username=name, password=PASSWORD).url.path == "/"

    def submit(self, path, **fields):
        return self.post(
            path, data={**fields, "csrfmiddlewaretoken": self.cookies["stagecut_csrf"]}
        )

    def api_client(self):
        """A client for the API, with a new token."""
        headers = {"X-CSRFToken": self.cookies["stagecut_csrf"]}
        token = self.post("/api/v1/tokens/", json={"name": "test"}, headers=headers).json()
        return Client(str(self.base_url).rstrip("/"), token["secret"])


class Account:
    """A new user. `admin` is an administrator's session."""

    def __init__(self, admin, name):
        self.admin, self.name = admin, f"{name}-{uuid.uuid4().hex[:6]}"
        passwords = {"password1": PASSWORD, "password2": PASSWORD}
        added = admin.submit("/admin/auth/user/add/", username=self.name, **passwords, **NO_LIMITS)
        self.id = int(re.search(r"/(\d+)/change/", added.url.path)[1])
        self.page = f"/admin/auth/user/{self.id}"

    def set_rights(self, **rights):
        return set_rights(self.admin, self.id, self.name, **rights)


def set_rights(admin, user_id, name, **rights):
    joined = {"date_joined_0": "2020-01-01", "date_joined_1": "00:00"}
    path = f"/admin/auth/user/{user_id}/change/"
    return admin.submit(path, username=name, **rights, **joined, **NO_LIMITS)


def endless_job(client, model):
    """Training that has begun, and reports until it is stopped."""
    job = client.start("train", model, {"data": "synthetic", "epochs": 100_000})
    client.until(job, "metric")
    return job
