import keras
import pytest

from partitioner.data import keras_names
from partitioner.data.preparation import Objective
from partitioner.training.fit import Fit
from partitioner.training.objective import Criterion
from partitioner.training.updates import make_optimizer


@pytest.mark.parametrize("loss", keras_names.LOSSES)
def test_each_loss_equals_keras_own(loss):
    labels, output = keras.ops.eye(3), keras.ops.softmax(keras.ops.eye(3))
    labels = keras.ops.arange(3) if loss == keras_names.SPARSE_LOSS else labels
    criterion = Criterion(Objective("y", "y", loss, 1, keras_names.METRICS), False, labels, output)
    same_name = (
        c
        for n, c in vars(keras.losses).items()
        if n.lower() == loss.replace("_", "") and n[0].isupper()
    )
    expected = next(same_name)()(labels, output)
    assert float(criterion.share_of_loss(labels, output, None, 6.0)) == pytest.approx(
        float(expected) / 2
    )


@pytest.mark.parametrize("name", keras_names.OPTIMIZERS)
def test_each_optimizer_is_keras_own(name):
    assert type(make_optimizer(Fit(optimizer=name.upper()))).__name__.lower() == name


def test_class_names_and_short_names_are_accepted():
    spellings = ("mse", "MSE", "MeanSquaredError")
    assert {keras_names.canonical(name, keras_names.LOSSES, "loss") for name in spellings} == {
        "mean_squared_error"
    }
