"""A change that names what its sender saw overwrites no other in silence."""

from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(scope="module")
def paths(owner):
    model = owner.imported("fc")
    rows = {
        "models": model,
        "plans": owner.create("plans/", model=model, cuts=[])["id"],
        "targets": owner.create("targets/", name="contested", target="tf")["id"],
        "datasets": owner.create("datasets/", files={"file": ("c.csv", "a,b\n1,0\n2,1\n")})["id"],
    }
    made = {kind: f"{kind}/{pk}/" for kind, pk in rows.items()}
    yield made
    for path in made.values():
        owner.delete(path)


@pytest.mark.parametrize("kind", ["models", "plans", "targets", "datasets"])
def test_of_writers_who_saw_the_same_name_one_wins_and_may_repeat(owner, paths, kind):
    seen = {"name": owner.get(paths[kind]).json()["name"]}

    def rename(name):
        return owner.patch(paths[kind], json={"name": name, "expected": seen})

    with ThreadPoolExecutor(4) as pool:
        answers = sorted(pool.map(rename, "wxyz"), key=lambda answer: answer.status_code)
    assert [answer.status_code for answer in answers] == [200, 409, 409, 409]
    winner = answers[0].json()["name"]
    assert answers[1].json()["data"] == {"now": {"name": winner}}
    assert rename(winner).json()["name"] == winner


def test_a_data_sets_option_is_held_against_a_reading_that_is_under_way(owner, paths):
    path, seen = paths["datasets"], {"label_column": ""}
    first = owner.patch(path, json={"label_column": "a", "expected": seen})
    second = owner.patch(path, json={"label_column": "b", "expected": seen})
    assert "label column is now “a”" in second.json()["detail"]
    owner.finished(first.json()["job"])


@pytest.mark.parametrize(("expected", "cause"), [([], "JSON object"), ({"nam": 1}, "field 'nam'")])
def test_a_wrong_expectation_is_explained(owner, paths, expected, cause):
    answer = owner.patch(paths["targets"], json={"name": "other", "expected": expected})
    assert (answer.status_code, cause in answer.json()["detail"]) == (400, True)
