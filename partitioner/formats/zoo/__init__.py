"""The built-in models. Those that are listed here are untrained."""

from dataclasses import dataclass

from partitioner.errors import StagecutError
from partitioner.formats.zoo.trained import SHIPPED
from partitioner.wording import name_some, suggest

PREFIX = "zoo:"


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str
    application: str | None = None
    # How its ImageNet weights expect pixels to be scaled.
    pixels: str = ""


MODELS = {
    entry.name: entry
    for entry in (
        Entry("fc", "Three dense layers, marked for two stages."),
        Entry("sequential", "A small Keras Sequential model."),
        Entry("lenet5", "Two convolutions and two dense layers."),
        Entry("alexnet", "A small AlexNet, marked for three stages."),
        Entry("skip-connection", "A tensor that skips a whole stage."),
        Entry("multi-input", "A second input that goes straight to the last stage."),
        Entry("multi-output", "Two heads on one trunk."),
        Entry("accelerator-cnn", "A convolutional net with batch normalisation."),
        Entry("bigru", "A bidirectional GRU that classifies sequences."),
        Entry("lstm-attention", "An encoder and decoder with additive attention and masks."),
        Entry("transformer", "An encoder of six blocks over tokens."),
        Entry("resnet18-gn", "ResNet-18 with group normalisation, for 100 classes."),
        Entry("resnet50", "Fifty layers with residual connections.", "ResNet50", "caffe"),
        Entry("mobilenet-v2", "Inverted residuals, made for phones.", "MobileNetV2", "signed"),
        Entry("inception-v3", "Wide blocks of parallel branches.", "InceptionV3", "signed"),
        Entry(
            "densenet121", "Every layer of a block feeds all later ones.", "DenseNet121", "imagenet"
        ),
        Entry(
            "efficientnet-b0",
            "Inverted residuals with squeeze and excitation.",
            "EfficientNetB0",
            "raw",
        ),
        Entry("vgg16", "A plain chain with very large dense layers.", "VGG16", "caffe"),
    )
}


NAMES = (*SHIPPED, *MODELS)


def require(name: str, weights: str | None = None) -> None:
    if name not in NAMES:
        raise StagecutError(
            "unknown_model",
            f"The zoo has no model '{name}'.{suggest(name, NAMES)} It has {name_some(NAMES, 30)}.",
        )
    if weights and name in SHIPPED:
        raise StagecutError("unknown_model", f"'{name}' is trained already. Ask for no weights.")
    if weights and (weights != "imagenet" or not MODELS[name].application):
        raise StagecutError(
            "unknown_model",
            f"The zoo has no weights '{weights}' for '{name}'. Only the models from "
            "keras.applications have trained weights, named 'imagenet'.",
        )
