"""The API and the worker in the test's own process."""

import base64
import hashlib
import threading

from django.core.files.uploadedfile import SimpleUploadedFile

from webapp import storage
from webapp.jobs import lifecycle
from webapp.library.models import Model
from worker.runner import run_job

PIECE = "application/offset+octet-stream"


class Api:
    """Django's client, with a worker that runs when it is asked to."""

    def __init__(self, client, user):
        self.client, self.user = client, user
        client.force_login(user, "django.contrib.auth.backends.ModelBackend")

    def get(self, route, **query):
        return self.client.get(f"/api/v1/{route}", query)

    def delete(self, path):
        return self.client.delete(f"/api/v1/{path}")

    def post(self, route, **body):
        return self.client.post(f"/api/v1/{route}", body, "application/json")

    def send(self, files, route="models/"):
        sent = [SimpleUploadedFile("unused", content) for content in files.values()]
        return self.client.post(f"/api/v1/{route}", {"file": sent, "paths": list(files)})

    def begin(self, path, size, model="net"):
        name, group = (base64.b64encode(text.encode()).decode() for text in (path, model))
        headers = {"Upload-Length": str(size), "Upload-Metadata": f"filename {name},model {group}"}
        return self.client.post("/api/v1/uploads/", headers=headers)

    def append(self, pk, offset, piece):
        headers = {"Upload-Offset": str(offset), "Tus-Resumable": "1.0.0"}
        return self.client.patch(f"/api/v1/uploads/{pk}/", piece, PIECE, headers=headers)

    def upload(self, path, content):
        pk = self.begin(path, len(content)).json()["id"]
        assert self.append(pk, 0, content).status_code == 204
        return pk

    def work(self, queue="imports"):
        job = lifecycle.claim(queue, "w")
        run_job(job, threading.Event(), lambda: False)
        return self.get(f"jobs/{job.pk}/").json()

    def imported(self, answer):
        assert answer.status_code in (201, 202), answer.json()
        assert self.work()["error"] is None
        return self.get(f"models/{answer.json()['id']}/").json()

    def files(self, model):
        listed = self.get(f"models/{model['id']}/files/").json()["results"]
        return {file["path"]: file["sha256"] for file in listed}

    def job_on(self, model, route="jobs/", kind="profile"):
        plan = Model.objects.get(pk=model["id"]).plans.get()
        return self.post(route, kind=kind, plan=plan.pk).json()

    def used(self):
        return self.get("account/").json()["storage_used"]


def digests(files):
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


def stored():
    return {path.name for path in storage.path_of("00").parents[1].glob("*/*")}


def refusal(answer):
    return answer.status_code, answer.json()["code"]
