"""Fetches one of Keras' data sets. This runs in a child process."""

from pathlib import Path

import keras

from partitioner.data.table import DataFacts, Table, store_arrays
from partitioner.errors import StagecutError, summarise
from partitioner.progress import Progress


def download_data(progress: Progress, name: str, kind: str, folder: Path) -> DataFacts:
    progress.update(0, f"Downloading {name}, unless Keras has it already")
    try:
        (x, y), (x_test, y_test) = getattr(keras.datasets, name.replace("-", "_")).load_data()
    except Exception as error:
        raise StagecutError(
            "download_failed",
            f"'{name}' could not be downloaded: {summarise(error, 200)} Check the connection, or "
            "use 'fashion-mnist-sample' or 'synthetic', which work offline.",
        ) from None
    arrays = {"x_train": x, "y_train": y.ravel(), "x_test": x_test, "y_test": y_test.ravel()}
    return Table(kind, store_arrays(arrays, folder)).to_dict()
