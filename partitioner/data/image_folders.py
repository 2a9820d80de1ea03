"""Which class each image has, and whether it is trained on, by the folders that it lies in."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from partitioner.data.file import DataFile
from partitioner.data.labels import class_key
from partitioner.data.table import bad_data
from partitioner.wording import name_some, plural

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "eval", "evaluation", "holdout"), "test"),
}
# As in 'training_set' and 'seg_test'.
_FILLERS = ("set", "data", "dataset", "images", "img", "imgs", "split", "seg")
_ENDS_IN_FILLER = re.compile(rf"(.+?)(?:{'|'.join(_FILLERS)})")


class _Image(NamedTuple):
    """`folders` are those that may still name its class."""

    path: PurePosixPath
    folders: tuple[str, ...]


@dataclass
class Sorting:
    """Each image's class, by its number among `classes`."""

    classes: list[str] = field(default_factory=list)
    training: dict[PurePosixPath, int] = field(default_factory=dict)
    validation: dict[PurePosixPath, int] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, images: Sequence[_Image], why: str) -> None:
        if images:
            self.left_out.append(describe_files([image.path for image in images], "image", why))


def describe_files(paths: Sequence[PurePosixPath], noun: str, why: str) -> str:
    return f"{plural(len(paths), noun)} {why} ({name_some([str(path) for path in paths], 2)})"


def sort_images(paths: Sequence[PurePosixPath], file: DataFile) -> Sorting:
    """It has no classes where the folders name fewer than two."""
    images = [_Image(path, path.parent.parts) for path in sorted(paths)]
    parts: defaultdict[str, list[_Image]] = defaultdict(list)
    for split, image in _by_split(images, 0, file):
        parts[split].append(image)
    sorting = Sorting()
    used = [split for split in ("train", "validation", "test") if parts[split]]
    if not used:
        return sorting
    if used[0] != "train":
        sorting.notes.append(
            f"There are no training images, so the {used[0]} images are used instead."
        )
    _name_classes(parts[used[0]], file, sorting)
    held_out = [_known_classes(parts[split], split, sorting) for split in used[1:]]
    labelled = list(filter(None, held_out))
    sorting.validation = labelled[0] if labelled else {}
    if len(labelled) > 1:
        tests = [image for image in parts["test"] if image.path in labelled[1]]
        sorting.leave_out(tests, "for testing, since there are others to validate on")
    has_training_folder = any(len(i.folders) < len(i.path.parent.parts) for i in parts["train"])
    if held_out and not labelled and not has_training_folder and not file.class_folders:
        sorting.notes.append(
            f'If the {used[1]} folder is a class of its own, say so (`class_folders="outer"`).'
        )
    sorting.leave_out(parts["other"], "beside the training folder")
    return sorting


def _children(images: Sequence[_Image], depth: int) -> dict[str, list[_Image]]:
    """The images by their folder at this depth. Those in none are under ''."""
    found = defaultdict(list)
    for image in images:
        found[image.folders[depth] if depth < len(image.folders) else ""].append(image)
    return dict(found)


def _by_split(images: list[_Image], depth: int, file: DataFile) -> Iterator[tuple[str, _Image]]:
    children = _children(images, depth)
    loose = children.pop("", [])
    nested = {name for name, held in children.items() if any(i.folders[depth + 1 :] for i in held)}
    splits = _split_folders(list(children), nested, file)
    if len(children) == 1 and nested and _only_wraps(children, splits, depth):
        splits = {}
    beside = "other" if "train" in splits.values() else "train"
    yield from ((beside, image) for image in loose)
    for name, held in children.items():
        if name in splits:
            for path, folders in held:
                yield splits[name], _Image(path, folders[:depth] + folders[depth + 1 :])
        elif beside == "other":
            yield from (("other", image) for image in held)
        else:
            yield from _by_split(held, depth + 1, file)


def _only_wraps(children: dict[str, list[_Image]], splits: dict[str, str], depth: int) -> bool:
    """A lone 'training_data' or 'test_project' may hold the folders that do divide the data."""
    ((name, images),) = children.items()
    inner = {image.folders[depth + 1] for image in images if image.folders[depth + 2 :]}
    return "train" in (splits.get(name), *(_split_named(folder, True) for folder in inner))


def _split_folders(names: list[str], nested: set[str], file: DataFile) -> dict[str, str]:
    """Those of some sibling folders that divide the data. 'train' and 'valid' may be classes."""
    named = {name: split for name in names if (split := _split_named(name, name in nested))}
    others = [name for name in names if name not in named]
    if not others:
        return named
    training = {name for name, split in named.items() if split == "train"}
    if training & nested and len(training) < len(named):
        return named
    if file.class_folders == "outer":
        return {}
    if training & nested and (file.class_folders or not nested.intersection(others)):
        return named
    if training & nested:
        raise bad_data(
            f"'{min(training)}' may hold the training images, or be a class like "
            f"{name_some(others, 3)}. Remove the other folders, or say which folders are the "
            'classes (`class_folders="outer"` or `class_folders="inner"`).'
        )
    return {
        name: split
        for name, split in named.items()
        if split != "train" and (name in nested or (split == "test" and len(names) > 2))
    }


def _split_named(name: str, has_folders: bool) -> str | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words = [_without_filler(word) for word in words]
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    # 'test_tube' is a class, and 'pets_test' is not if it has folders of its own.
    is_plain = all(word in _SPLITS or word in _FILLERS for word in words)
    return splits.pop() if len(splits) == 1 and (is_plain or has_folders) else None


def _without_filler(word: str) -> str:
    joined = None if word in _FILLERS else _ENDS_IN_FILLER.fullmatch(word)
    return joined[1] if joined else word


def _name_classes(images: list[_Image], file: DataFile, sorting: Sorting) -> None:
    depth, loose = 0, []
    while True:
        children = _children(images, depth)
        loose += children.pop("", [])
        images = [image for held in children.values() for image in held]
        if len({class_key(name) for name in children}) != 1:
            break
        depth += 1
    copies = [] if file.class_folders else _folders_of_copies(children, depth)
    copied = [image for name in copies for image in children[name]]
    sorting.leave_out(copied, "in a second set of the classes")
    images = [image for image in images if image.folders[depth] not in copies]
    inner = file.class_folders == "inner"
    names = {image.path: image.folders[-1 if inner else depth] for image in images}
    spellings = sorted(set(names.values()))
    # In a set of letters, 'A' and 'a' are two classes.
    keeps_case = file.label_type == "classes" or all(len(name) == 1 for name in spellings)
    key = str if keeps_case else class_key
    spelling = {key(name): name for name in reversed(spellings)}
    if len(spelling) < 2:
        return
    sorting.classes = sorted(spelling.values())
    numbers = {key(name): number for number, name in enumerate(sorting.classes)}
    sorting.training = {path: numbers[key(names[path])] for path in sorted(names)}
    sorting.leave_out(loose, "in no class's folder")
    if merged := [name for name in spellings if name not in sorting.classes]:
        sorting.notes.append(
            f"Folders that differ only in capitals are one class: {name_some(merged)}. If each "
            'is a class of its own, say so (`label_type="classes"`).'
        )
    deeper = next((image for image in images if image.folders[depth + 1 :]), None)
    if deeper and not file.class_folders:
        sorting.notes.append(
            f"Folders within a class, such as '{deeper.path.parent}', belong to it. If they are "
            'the classes, say so (`class_folders="inner"`).'
        )
    sorting.notes += _order_notes(sorting.classes)


def _folders_of_copies(children: dict[str, list[_Image]], depth: int) -> list[str]:
    """As in flowers/rose beside flowers/flowers/rose, which unpacking twice leaves behind."""
    inside = {name: _children(held, depth + 1).keys() for name, held in children.items()}
    return [
        name for name, sub in inside.items() if len(sub) > 1 and sub <= children.keys() - {name}
    ]


def _known_classes(images: list[_Image], split: str, sorting: Sorting) -> dict[PurePosixPath, int]:
    """Held-out images never make a class."""
    numbers = {class_key(name): number for number, name in enumerate(sorting.classes)}
    exact = {name: number for number, name in enumerate(sorting.classes)}
    found, unknown, respelled = {}, [], set()
    for image in sorted(images):
        folders = reversed(image.folders)
        name = next((folder for folder in folders if class_key(folder) in numbers), None)
        if name is None:
            unknown.append(image)
            continue
        found[image.path] = exact.get(name, numbers[class_key(name)])
        if name != sorting.classes[found[image.path]]:
            respelled.add(name)
    if respelled:
        sorting.notes.append(
            f"The {split} folders {name_some(sorted(respelled))} are the training classes of those "
            "names, in other capitals."
        )
    sorting.leave_out(unknown, f"of the {split} set with no class of the training set")
    return found


def _order_notes(classes: list[str]) -> list[str]:
    if all(name.isdecimal() for name in classes):
        expected = {name: name.lstrip("0") or "0" for name in classes}
    else:
        padded = {name: re.sub(r"\d+", lambda run: run[0].zfill(20), name) for name in classes}
        in_natural_order = sorted(classes, key=padded.__getitem__)
        expected = {name: str(number) for number, name in enumerate(in_natural_order)}
    moved = [(name, number) for number, name in enumerate(classes) if expected[name] != str(number)]
    if not moved:
        return []
    return [
        "Classes are numbered from 0 in the order of their names as text, as in Keras, so "
        f"'{moved[0][0]}' has the label {moved[0][1]}."
    ]
