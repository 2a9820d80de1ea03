"""Why one layer may not run."""

EXPORT_INSTEAD = "export the model as a SavedModel or ONNX file and give that"
IMPORT_HOW = "--import MODULE on the command line, or STAGECUT_CUSTOM_MODULES on a server"


class BlockedError(Exception):
    """The model is still shown, with this layer marked."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


def unknown_object(kind: str, name: str) -> BlockedError:
    return BlockedError(
        "custom_code",
        f"The {kind} '{name}' is not part of Keras, and its code is not in the file. Name the "
        f"Python module that defines it ({IMPORT_HOW}), or {EXPORT_INSTEAD}.",
    )


def untranslatable(what: str) -> BlockedError:
    return BlockedError(
        "untranslatable", f"Keras 3 has no exact equivalent of {what}. Instead, {EXPORT_INSTEAD}."
    )
