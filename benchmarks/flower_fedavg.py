"""Flower's FedAvg aggregation around plain Keras clients. This runs in Flower's environment."""

import json
import sys
import time

import keras
import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg


def main(model_path: str, data_path: str, rounds: int, rate: float) -> None:
    model, data = keras.saving.load_model(model_path), dict(np.load(data_path))
    model.compile(
        keras.optimizers.SGD(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    held = [data["client"] == client for client in np.unique(data["client"])]
    clients = [(data["x"][rows], data["y"][rows]) for rows in held]
    strategy, weights, seconds = FedAvg(), model.get_weights(), []
    for number in range(1, rounds + 1):
        began, results = time.monotonic(), []
        for x, y in clients:
            model.set_weights(weights)
            model.fit(x, y, batch_size=32, shuffle=False, verbose=0)
            trained = ndarrays_to_parameters(model.get_weights())
            results.append((None, FitRes(Status(Code.OK, ""), trained, len(x), {})))
        weights = parameters_to_ndarrays(strategy.aggregate_fit(number, results, [])[0])
        seconds.append(time.monotonic() - began)
    model.set_weights(weights)
    accuracy = model.evaluate(data["x_test"], data["y_test"], verbose=0)[1]
    print(json.dumps({"accuracy": accuracy, "seconds": float(np.mean(seconds[1:]))}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
