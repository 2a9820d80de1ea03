"""Keras' names for losses, optimizers and metrics, checked without loading Keras."""

from partitioner.errors import StagecutError
from partitioner.wording import name_some, suggest

SPARSE_LOSS, CATEGORICAL_LOSS = "sparse_categorical_crossentropy", "categorical_crossentropy"
BINARY_LOSS = "binary_crossentropy"

LOSSES = (
    *(SPARSE_LOSS, CATEGORICAL_LOSS, BINARY_LOSS, "binary_focal_crossentropy", "huber", "poisson"),
    *("categorical_focal_crossentropy", "mean_squared_error", "mean_absolute_error", "log_cosh"),
    *("mean_absolute_percentage_error", "mean_squared_logarithmic_error", "cosine_similarity"),
    *("hinge", "squared_hinge", "categorical_hinge", "kl_divergence"),
)
OPTIMIZERS = (
    *("adam", "adamw", "sgd", "rmsprop", "adagrad", "adadelta", "adamax", "nadam", "adafactor"),
    *("ftrl", "lion", "lamb"),
)
METRICS = (
    *("accuracy", "binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy"),
    *("top_k_categorical_accuracy", "sparse_top_k_categorical_accuracy", "auc", "precision"),
    *("recall", "mae", "mse", "mape", "msle", "mean_squared_error", "mean_absolute_error"),
    *("root_mean_squared_error", "mean_absolute_percentage_error", "cosine_similarity"),
    *(SPARSE_LOSS, CATEGORICAL_LOSS, BINARY_LOSS),
)
_SHORT = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
    "kld": "kl_divergence",
    "bce": BINARY_LOSS,
    "acc": "accuracy",
}


def canonical(name: str, known: tuple[str, ...], kind: str) -> str:
    """Keras spells each as a function and as a class, and both are accepted."""
    plain = {candidate.replace("_", ""): candidate for candidate in known}
    wanted = name.lower().replace("_", "")
    found = plain.get(wanted) or _SHORT.get(wanted)
    if found is None or found not in known:
        raise StagecutError(
            "invalid_parameter",
            f"There is no {kind} '{name}'.{suggest(name, known)} Choose {name_some(known, 30)}.",
        )
    return found
