"""Arithmetic from those of SMAUG's operators that compute what they should.

A tensor is an image of four axes, or a matrix: a vector is one row, and a sequence has a row for
each step.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from partitioner.targets.smaug.builder import Builder, Message, Value
from partitioner.targets.smaug.hardware import ALIGNMENT, SCRATCHPAD_ELEMENTS, aligned

# SMAUG's ActivationParams, or None for no activation.
Activation = Message | None

_FAR_BELOW = -3e4


class Operations(Builder):
    def image(self, x: Value) -> Value:
        return self.reorder(x, self.image_layout)

    def channels(self, x: Value) -> int:
        return x.dims[x.layout.index("C")]

    def times(self, x: Value, matrix: Any, activation: Activation = None) -> Value:
        """By a constant matrix of the shape (inputs, outputs)."""
        matrix = np.asarray(matrix)
        weights = self.data(matrix.T) if self.is_smv else self.data(matrix, "CN")
        return self.product(x, weights, activation)

    def product(self, x: Value, weights: Value, activation: Activation = None) -> Value:
        """Each row of `x` with each row of `weights`."""
        dims = x.dims[0], weights.dims[weights.layout.index("N")]
        weights = self.reorder(weights, "NC" if self.is_smv else "CN")
        return self.add("InnerProduct", [x, weights], dims, act_params=activation)

    def combine(self, op: str, x: Value, y: Value | Any) -> Value:
        if not isinstance(y, Value):
            y = self.data(np.broadcast_to(y, x.dims), x.layout)
        y = self.reorder(y, x.layout) if len(x.dims) == len(y.dims) else y
        if x.dims != y.dims:
            raise ValueError("SMAUG does not broadcast one tensor over another.")
        return self.add(op, [x, y], x.dims, x.layout)

    def plus(self, x: Value, y: Value | Any) -> Value:
        return self.combine("EltwiseAdd", x, y)

    def scaled(self, x: Value, y: Value | Any) -> Value:
        return self.combine("EltwiseMul", x, y)

    def normalise(self, x: Value, columns: Sequence[Any], activation: Activation = None) -> Value:
        """`columns` are the mean, 1 / sqrt(variance + epsilon), gamma and beta."""
        if len(x.dims) == 2:
            # SMV's batch normalisation is wrong for a matrix whose width is not aligned.
            mean, scale, gamma, beta = columns
            y = self.plus(self.scaled(self.plus(x, -mean), scale * gamma), beta)
            return self.activate(y, activation)
        x = self.image(x)
        given = [self.data(np.broadcast_to(column, (1, self.channels(x)))) for column in columns]
        return self.add("BatchNorm", [x, *given], x.dims, x.layout, act_params=activation)

    def activate(self, x: Value, activation: Activation) -> Value:
        """Standing alone, an activation ignores its parameters, so those are fused into a no-op."""
        if activation is None:
            return x
        if activation["activation"] == "Softmax":
            return self.softmax(x)
        if len(activation) == 1:
            return self.add(activation["activation"], [x], x.dims, x.layout)
        if len(x.dims) == 4:
            return self.normalise(x, (0, 1, 1, 0), activation)
        return self.times(x, np.eye(x.dims[1]), activation)

    def softmax(self, x: Value, bounded: bool = False) -> Value:
        """SMV's covers only whole groups of eight, and overflows unless `x` is `bounded`."""
        if len(x.dims) != 2 or (self.is_smv and x.dims[1] > SCRATCHPAD_ELEMENTS):
            raise ValueError("SMAUG's softmax takes rows that fit a scratchpad, and no images.")
        width = x.dims[1]
        if not self.is_smv:
            return self.add("Softmax", [x], x.dims)
        if not bounded:
            x = self.plus(x, self.times(self._largest(x), -np.ones((1, width))))
        if width == aligned(width):
            return self.add("Softmax", [x], x.dims)
        padding = np.where(np.arange(aligned(width)) < width, 0, _FAR_BELOW)
        padded = self.plus(self.widened(x), padding)
        return self.times(self.add("Softmax", [padded], padded.dims), np.eye(aligned(width), width))

    def _largest(self, x: Value) -> Value:
        """Of each row, by halving it again and again: max(a, b) is a + relu(b - a)."""
        while (width := x.dims[1]) > 1:
            half = -(-width // 2)
            left, right = np.eye(width, half), np.eye(width, half, half - width)
            excess = self.times(x, right - left, {"activation": "ReLU"})
            x = self.plus(self.times(x, left), excess)
        return x

    def widened(self, x: Value) -> Value:
        """With zeros after its channels, up to SMV's alignment."""
        width = self.channels(x)
        if not self.is_smv or width == aligned(width):
            return x
        return self.mix_channels(x, np.eye(width, aligned(width)))

    def mix_channels(self, x: Value, matrix: Any) -> Value:
        if len(x.dims) == 2:
            return self.times(x, matrix)
        return self.convolve(x, matrix[None, None], (1, 1), same=False)

    def convolve(
        self, x: Value, kernel: Any, strides: Sequence[int], same: bool, depthwise: bool = False
    ) -> Value:
        """`kernel` is laid out as in Keras."""
        x, (height, width, channels, filters) = self.image(x), kernel.shape
        sizes = {"N": 1, "C": channels if depthwise else filters}
        for axis, size, stride in zip("HW", (height, width), strides, strict=True):
            sizes[axis] = (x.dims[x.layout.index(axis)] - (1 if same else size)) // stride + 1
        weights = self.data(kernel.transpose(["HWCN".index(a) for a in x.layout]), x.layout)
        params = {"padding": "SamePadding" if same else "ValidPadding", "stride": strides}
        op = "ConvolutionDepthwise" if depthwise else "Convolution3d"
        dims = tuple(sizes[axis] for axis in x.layout)
        return self.add(op, [x, weights], dims, x.layout, conv_params=params)

    def join_channels(self, parts: Sequence[Value]) -> Value:
        parts = [self.image(part) if len(part.dims) == 4 else part for part in parts]
        widths = [self.channels(part) for part in parts]
        if not self.is_smv or not any(width % ALIGNMENT for width in widths):
            return self.join(parts, parts[0].layout.index("C"))
        # SMV joins only aligned channels, so these are moved into place and added.
        starts = np.cumsum([0, *widths])
        moved = [
            self.mix_channels(part, np.eye(width, starts[-1], start))
            for part, width, start in zip(parts, widths, starts, strict=False)
        ]
        while len(moved) > 1:
            moved.append(self.plus(moved.pop(), moved.pop()))
        return moved[0]

    def join(self, parts: Sequence[Value], axis: int = 0) -> Value:
        if len(parts) == 1:
            return parts[0]
        dims = list(parts[0].dims)
        dims[axis] = sum(part.dims[axis] for part in parts)
        return self.add(
            "Concat", parts, tuple(dims), parts[0].layout, concat_params={"concat_axis": axis}
        )

    def rows(self, x: Value) -> list[Value]:
        if x.dims[0] == 1:
            return [x]
        shapes = [(1, x.dims[1])] * x.dims[0]
        return self.add_many("Split", [x], shapes, "NC", split_params={"split_axis": 0})

    def flatten(self, x: Value) -> Value:
        """In Keras' order."""
        if len(x.dims) == 2:
            return self.join_channels(self.rows(x))
        return self.add("Reorder", [self.reorder(x, "NHWC")], (1, math.prod(x.dims)))
