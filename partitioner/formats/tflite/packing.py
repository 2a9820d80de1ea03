"""Flatbuffers as the C++ library writes them."""

from typing import Any

import flatbuffers

_DATA_ALIGNMENT = 16


class AlignedBuilder(flatbuffers.Builder):  # type: ignore[misc]
    """Kernels read weights in place, and Python's builder ignores the schema's `force_align`."""

    def CreateNumpyVector(self, x: Any) -> Any:
        if x.dtype == "uint8":
            self.Prep(_DATA_ALIGNMENT, x.nbytes)
        return super().CreateNumpyVector(x)
