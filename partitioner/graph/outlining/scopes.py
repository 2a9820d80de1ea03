"""The scopes that nodes' names put them in, mended by what the nodes do."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from partitioner.graph.naming import plain_op
from partitioner.graph.outlining.links import Links
from partitioner.graph.stored import MODULE, NodeKind

# The full names of the scopes around a node, from the outside in.
Path = tuple[str, ...]

MASK, SHARED = "mask", "shared"
_DEEPEST = 12
# A number belongs to the word before it, as in `layers.0`, unless that has its own: `layer2.1`.
_ENDS = {
    "/": re.compile(r"(?<=[^/])/(?!\d+/)|(?<=\d)/"),
    ".": re.compile(r"(?<=[^.])\.(?!\d+\.)|(?<=\d)\."),
}
# Keras has no scopes, so people write `conv2_block1_add` or `block2a_expand`.
_NUMBERED_WORD = re.compile(r"\d[a-z]?(?=_(?!\d+(?:[/.]|$)))")
_RANKED_OP = re.compile(r"(conv|pool|pooling|padding|sampling|dropout|cropping|lstm)_?\dd$", re.I)
_FIRST_WORD = re.compile(r"[^\W\d_]+(?=_[^\W\d])")
# The share of all nodes from which a scope is a mere wrapper.
_WRAPPER, _NUMBERED_WRAPPER = 0.75, 0.9
_SMALL_TABLE = 1024
_CONVERTS_FOR_READERS = ("DynamicQuantizeLinear", "DequantizeLinear")


@lru_cache(maxsize=4096)
def stem(name: str) -> str:
    """What the names of repeated scopes have in common."""
    return re.sub(r"[._ ]?\d+[a-z]?$", "", name)


def is_automatic(name: str, op: str) -> bool:
    """Keras names a layer after its class, and a function after its module."""
    plain = plain_op(name.rstrip("0123456789"))
    return name.startswith(("tf.", "tf_op_layer")) or plain == plain_op(op).rstrip("0123456789")


def named_paths(links: Links) -> list[Path]:
    has_layers = links.graph.traits.trains
    known: dict[str, Path] = {"": ()}
    paths = []
    for node in links.nodes:
        name = node.id.partition(";")[0]  # TFLite joins the names of what it fuses
        if MODULE in node.attrs and "/" not in name:
            name = f"{node.attrs[MODULE]}."
        separator = "/" if "/" in name or name.startswith("tf.") else "."
        split = name.rfind(separator) + 1
        folder, leaf = name[:split], name[split:]
        if (path := known.get(folder)) is None:
            ends = {match.start() for match in _ENDS[separator].finditer(folder)}
            ends.update(_numbered_words(folder))
            path = known[folder] = tuple(folder[:end] for end in sorted(ends)[:_DEEPEST])
        if "_" in leaf and (has_layers or not folder):
            path += tuple(folder + prefix for prefix in _prefixes(leaf, node.op, has_layers))
        paths.append(path)
    # A torch module gives its own name to the node that ends it.
    own = {path[-1]: path for path in known.values() if path}
    for row, node in enumerate(links.nodes):
        if node.id in own and any(node.id in paths[parent] for parent in links.parents[row]):
            paths[row] = own[node.id]
    # A quantiser names these after the node before, though they serve the nodes after.
    for row, node in enumerate(links.nodes):
        if node.op in _CONVERTS_FOR_READERS and (readers := links.readers[row]):
            paths[row] = _common([paths[reader] for reader in readers])
    return paths


def _numbered_words(name: str) -> list[int]:
    ends = (match.end() for match in _NUMBERED_WORD.finditer(name))
    return [end for end in ends if name[end - 1] != "d" or not _RANKED_OP.search(name, 0, end)]


def _prefixes(leaf: str, op: str, has_layers: bool) -> list[str]:
    if ends := _numbered_words(leaf):
        return [leaf[:end] for end in ends[:_DEEPEST]]
    word = has_layers and _FIRST_WORD.match(leaf)
    return [word[0]] if word and not is_automatic(leaf.partition("#")[0], op) else []


def without_wrappers(paths: list[Path]) -> list[Path]:
    """Leaves out the scopes that hold nearly everything, or a single node."""
    counts = Counter(paths)
    sizes: Counter[str] = Counter()
    for path, count in counts.items():
        for scope in path:
            sizes[scope] += count
    kept = {
        scope
        for scope, size in sizes.items()
        if 1 < size < len(paths) * (_NUMBERED_WRAPPER if scope[-1].isdigit() else _WRAPPER)
    }
    shorter = {path: tuple(filter(kept.__contains__, path)) for path in counts}
    return [shorter[path] for path in paths]


def _common(paths: Sequence[Path]) -> Path:
    first, last = min(paths), max(paths)
    depth = 0
    while depth < len(first) and first[depth] == last[depth]:
        depth += 1
    return first[:depth]


def lift_shared(links: Links, kinds: list[NodeKind], paths: list[Path]) -> set[int]:
    """Gives a scope of their own to masks and tables that several layers read, and returns them.

    Exporters name those after the first layer, or not at all.
    """
    lifted: dict[Path, set[int]] = {}
    refused: set[int] = set()
    for row, readers in enumerate(links.readers):
        if len(readers) < 2 or not _may_be_shared(links, kinds, row):
            continue
        first, last = paths[readers[0]], paths[readers[-1]]
        if first == last and (first or kinds[readers[0]] != "attention"):
            continue
        base = _common([paths[reader] for reader in readers])
        depth = len(base)
        layers = {stem(path[depth]) if len(path) > depth else "" for path in (first, last)}
        if len(layers) == 1 and (layers != {""} or kinds[readers[-1]] == "attention"):
            found = _feeders(links, kinds, paths, row, first[: depth + 1], refused)
            lifted.setdefault(base, set()).update(found)
    for base, rows in lifted.items():
        read = {key for row in rows for key in links.nodes[row].reads if key not in links.writer}
        name = MASK if any(MASK in key.lower() for key in read) else SHARED
        path = (*base, f"{base[-1]}/{name}" if base else name)
        for row in rows:
            paths[row] = path
    return set().union(*lifted.values())


def _may_be_shared(links: Links, kinds: list[NodeKind], row: int) -> bool:
    if kinds[row] == "matrix":  # rotary angles are positions times frequencies
        return links.nodes[row].params <= _SMALL_TABLE
    return kinds[row] in ("shape", "layout", "arithmetic", "embedding", "other")


def _feeders(
    links: Links, kinds: list[NodeKind], paths: list[Path], row: int, layer: Path, refused: set[int]
) -> set[int]:
    """A node with all that it is made from, unless that includes the model's own activations."""

    def is_near(other: int) -> bool:
        path = paths[other]
        return path[: len(layer)] == layer or path == layer[: len(path)]

    found, pending = {row}, [row]
    while pending:
        current = pending.pop()
        if current in refused or not (is_near(current) and _may_be_shared(links, kinds, current)):
            refused.add(row)
            return set()
        takes_size = kinds[current] == "shape" and "cast" not in links.nodes[current].op.lower()
        for parent in links.parents[current]:
            is_within = bool(layer) and paths[parent][: len(layer)] == layer
            is_size = kinds[parent] == "shape" and is_near(parent)
            if parent not in found and (is_within or is_size or not takes_size):
                found.add(parent)
                pending.append(parent)
    return found


def adopt_unnamed(links: Links, kinds: list[NodeKind], paths: list[Path]) -> None:
    """A node without a scope joins the one that it lies within, finishes or prepares."""
    unnamed = [row for row, path in enumerate(paths) if not path]
    if len(unnamed) + paths.count((MASK,)) + paths.count((SHARED,)) == len(paths):
        return
    ahead = list(paths)
    for row in reversed(unnamed):
        readers = links.readers[row]
        ahead[row] = _common([ahead[reader] for reader in readers]) if readers else ()
    behind = list(paths)
    for row in unnamed:
        if parents := links.parents[row]:
            behind[row] = behind[max(parents)]
            within = _common([behind[row], ahead[row]])
            finished = _finished_by(links, kinds, paths, ahead, row)
            paths[row] = max(within, finished, key=len)
            behind[row] = paths[row] or behind[row]
    for row in reversed(unnamed):
        readers = links.readers[row]
        if readers and not paths[row] and kinds[row] in ("shape", "layout"):
            paths[row] = _common([paths[reader] for reader in readers])


def _finished_by(
    links: Links, kinds: list[NodeKind], paths: list[Path], ahead: list[Path], row: int
) -> Path:
    """A residual sum ends the scope that it bypasses, and an activation the one that it follows."""
    *others, last = sorted(links.parents[row])
    if not paths[last]:
        return ()
    node = links.nodes[row]
    if not others:
        follows = kinds[row] in ("activation", "arithmetic") and len(links.readers[last]) == 1
        is_elementwise = (
            len(node.reads) == 1 and node.output_bytes == links.nodes[last].output_bytes
        )
        return paths[last] if follows and is_elementwise else ()
    # An optimiser fuses the sum with a normalisation, which it leaves without a module's name.
    is_fused = kinds[row] == "normalisation" and not re.search("[./]", node.id)
    if not (is_fused or kinds[row] in ("arithmetic", "layout")):
        return ()
    around = (paths[others[0]], *(ahead[reader] for reader in links.readers[others[0]]))
    return max((_common([paths[last], path]) for path in around), key=len)
