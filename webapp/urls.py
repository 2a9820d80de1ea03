from django.contrib import admin
from django.contrib.auth import views as auth
from django.urls import include, path, re_path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularAPIView
from rest_framework.routers import SimpleRouter

from webapp import pages
from webapp.accounts.api import AccountView, TokenViewSet
from webapp.accounts.views import set_up
from webapp.api.errors import unknown_route
from webapp.deployments.api import DeploymentViewSet
from webapp.jobs.api import JobViewSet, WorkerViewSet
from webapp.library.api import ModelViewSet, ZooViewSet
from webapp.library.cache_api import CacheViewSet
from webapp.library.datasets_api import DatasetViewSet
from webapp.library.sources_api import SourceViewSet
from webapp.library.uploads_api import UploadViewSet
from webapp.library.zoo_api import TrainedViewSet
from webapp.machines.api import MachineViewSet
from webapp.plans.api import PlanViewSet
from webapp.plans.targets_api import TargetViewSet

router = SimpleRouter()
router.register("models", ModelViewSet, "model")
router.register("uploads", UploadViewSet, "upload")
router.register("sources/server", SourceViewSet, "server-file")
router.register("zoo", ZooViewSet, "zoo")
router.register("datasets", DatasetViewSet, "dataset")
router.register("plans", PlanViewSet, "plan")
router.register("targets", TargetViewSet, "target")
router.register("jobs", JobViewSet, "job")
router.register("deployments", DeploymentViewSet, "deployment")
router.register("machines", MachineViewSet, "machine")
router.register("workers", WorkerViewSet, "worker")
router.register("tokens", TokenViewSet, "token")

admin.site.site_header = admin.site.site_title = "Stagecut admin"

urlpatterns = [
    path("", pages.page("library", "Library"), name="library"),
    path("models/<int:pk>/", pages.studio, name="studio"),
    path("jobs/", pages.page("jobs", "Jobs"), name="jobs"),
    path("jobs/compare/", pages.page("compare", "Compare jobs"), name="compare"),
    path("jobs/<int:pk>/", pages.job, name="job"),
    path("deployments/", pages.page("deployments", "Deployments"), name="deployments"),
    path("deployments/<int:pk>/", pages.deployment, name="deployment"),
    path("datasets/", pages.page("datasets", "Data sets"), name="datasets"),
    path("datasets/<int:pk>/", pages.dataset, name="dataset"),
    path("targets/", pages.page("targets", "Targets and workers"), name="targets"),
    path("machines/", pages.page("machines", "Machines"), name="machines"),
    path("account/", pages.page("account", "Account"), name="account"),
    path("accounts/login/", auth.LoginView.as_view(), name="login"),
    # The admin's own view would leave signed in whoever is not staff.
    path("admin/logout/", auth.LogoutView.as_view(), name="logout"),
    path("accounts/logout/", auth.LogoutView.as_view(), name="logout"),
    path(
        "accounts/password/",
        auth.PasswordChangeView.as_view(
            template_name="accounts/password.html", success_url="/account/?changed=1"
        ),
    ),
    path("favicon.ico", RedirectView.as_view(url="/static/icon.svg")),
    path("accounts/setup/<str:secret>/", set_up, name="setup"),
    path("admin/", admin.site.urls),
    path("healthz", pages.health),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs/", pages.api_docs, name="docs"),
    path("api/v1/account/", AccountView.as_view()),
    path("api/v1/cache/", CacheViewSet.as_view({"get": "use", "delete": "clear"})),
    path("api/v1/sources/", SourceViewSet.as_view({"get": "offered"})),
    path("api/v1/sources/hub/", TrainedViewSet.as_view({"get": "reach"})),
    path("api/v1/zoo/trained/", TrainedViewSet.as_view({"get": "offered"})),
    path("api/v1/zoo/start/", TrainedViewSet.as_view({"post": "start"})),
    path(
        "api/v1/zoo/pictures/<str:name>/",
        TrainedViewSet.as_view({"get": "picture"}),
        name="zoo-picture",
    ),
    path("api/v1/", include(router.urls)),
    re_path("^api/v1/", unknown_route),
]
