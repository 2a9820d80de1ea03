"""The trained models that the zoo leads with, each with samples to try and a story to start."""

from dataclasses import dataclass
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.wording import name_some

FOLDER = Path(__file__).with_name("shipped")


@dataclass(frozen=True)
class Story:
    """A search for the best split over described machines.

    `targets` are by the names that a dashboard saves them under, as `--target` spells them.
    """

    name: str
    title: str
    plan_name: str
    machines: str
    targets: dict[str, str]


@dataclass(frozen=True)
class Lead:
    """`repo` is on the Hub. One without it ships in `FOLDER`, as do all `pictures`."""

    name: str
    kind: str
    summary: str
    licence: str
    size: int
    stories: tuple[Story, ...]
    repo: str | None = None
    is_checkpoint: bool = False
    texts: tuple[str, ...] = ()
    pictures: tuple[str, ...] = ()
    pictures_are: str = ""

    @property
    def file(self) -> Path:
        return FOLDER / f"{self.name}.keras"

    def story(self, name: str) -> Story:
        stories = {story.name: story for story in self.stories}
        if name not in stories:
            detail = f"'{self.name}' has no story '{name}'. It has {name_some(list(stories))}."
            raise StagecutError("invalid_parameter", detail)
        return stories[name]


def _two_machines(memory: str) -> Story:
    small = f"onnxruntime,memory={memory.replace(' ', '')}"
    return Story(
        "two-machines",
        "Fit it on two small machines",
        "Two machines",
        f"two machines with {memory} each for the model, on a gigabit link",
        {f"A ({memory})": small, f"B ({memory})": f"{small},link=gigabit"},
    )


_PHONE_AND_SERVER = Story(
    "phone-and-server",
    "Divide it between a phone and a server",
    "Phone, server",
    "a phone half as fast as this computer and a server on Wi-Fi",
    {"phone": "onnxruntime,slowdown=2", "server": "onnxruntime,link=wifi"},
)


# A licence is the one on the model's card, and a size is that of the file of its weights.
LEADS = {
    lead.name: lead
    for lead in (
        Lead(
            "SmolLM2-135M-Instruct",
            "Chat model",
            "Answers questions and writes short texts, in English. It is small, and often wrong.",
            "Apache-2.0",
            269_060_552,
            (_two_machines("600 MB"),),
            repo="HuggingFaceTB/SmolLM2-135M-Instruct",
            is_checkpoint=True,
            texts=("Why is the sky blue?",),
        ),
        Lead(
            "resnet-50",
            "Image classifier",
            "Names what a picture shows, from ImageNet's 1,000 classes.",
            "Apache-2.0",
            102_482_854,
            (_PHONE_AND_SERVER,),
            repo="microsoft/resnet-50",
            is_checkpoint=True,
            pictures=("clock.jpg", "traffic-light.jpg", "tennis-ball.jpg"),
            pictures_are="drawings",
        ),
        Lead(
            "all-MiniLM-L6-v2",
            "Sentence encoder",
            "Turns each token of a sentence into 384 numbers, for searching by meaning.",
            "Apache-2.0",
            90_387_606,
            (_PHONE_AND_SERVER, _two_machines("72 MB")),
            repo="Xenova/all-MiniLM-L6-v2",
            texts=("The cat sleeps on the sofa.",),
        ),
        Lead(
            "fashion-cnn",
            "Small classifier",
            "Names Fashion-MNIST's ten kinds of clothing. It is right on 89.1% of 1,000 held-out "
            "pictures.",
            "MIT",
            (FOLDER / "fashion-cnn.keras").stat().st_size,
            (_two_machines("256 kB"), _PHONE_AND_SERVER),
            pictures=("sneaker.png", "trouser.png", "bag.png"),
            pictures_are="test pictures",
        ),
    )
}
SHIPPED = {name: lead for name, lead in LEADS.items() if not lead.repo}
PICTURES = {name: FOLDER / name for lead in LEADS.values() for name in lead.pictures}
