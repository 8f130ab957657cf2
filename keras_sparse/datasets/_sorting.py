"""Sorting a folder's images into splits, classes and unlabelled ones."""

from collections import Counter
from pathlib import Path

from keras_sparse import _validation
from keras_sparse.datasets._choice import Choice, means_unlabelled
from keras_sparse.datasets._images import find_images
from keras_sparse.datasets._layout import Tree, UnclearLayout, find_splits

# The files of each class. Images without a class are under the key `None`.
Classes = dict[str | None, list[Path]]


def sort_out(root: Path, choice: Choice) -> tuple[list[Classes], list[Path]]:
    """Return the classes of one or two splits, and the unlabelled images."""
    whole = Tree(root, files := find_images(root))
    pools = whole.below(lambda t: means_unlabelled(t.path.name) and t.files != files)
    if choice.unlabelled:
        pools += _named_folders(whole, choice.unlabelled)
    # A pool around the whole source takes only what the splits leave over.
    aside = {f for p in pools if not root.is_relative_to(p.path) for f in p.files}
    trees = _splits(root, [f for f in files if f not in aside], choice.splits)
    found: list[Classes] = [
        {name: folder.files for name, folder in tree.folders.items()}
        or {None: tree.files}
        for tree in trees
    ]
    # Above both a training and a test folder, an image is rather a preview or a chart.
    above = Counter(path for tree in trees for path in (tree.path, *tree.path.parents))
    stray = [file for file in files if above[file.parent] == 1]
    stray += [f for pool in pools for f in pool.files]
    used = {f for classes in found for held in classes.values() for f in held}
    return found, [f for f in dict.fromkeys(stray) if f not in used]


def _named_folders(whole: Tree, name: str) -> list[Tree]:
    """Look a name up in the source, then at any depth in it, then as a path."""
    path = Path(name).expanduser()
    if (whole.path / path).is_dir():
        path = whole.path / path
    elif named := whole.below(lambda tree: tree.path.name == name):
        return named
    elif not path.is_dir():
        raise FileNotFoundError(
            f"`unlabelled` is neither a subfolder of {whole.path} nor the path of a "
            f"folder. Received: unlabelled={name!r}"
        )
    path = path.resolve()
    # Inside the source it may go by the name of a link.
    inside = whole.below(lambda tree: tree.path.samefile(path))
    return inside or [_within(path, find_images(path))]


def _splits(root: Path, files: list[Path], names: tuple[str, ...]) -> list[Tree]:
    trees = [_within(root / name, files) for name in names or ["."]]
    if len(trees) == 2 and set(trees[0].files) & set(trees[1].files):
        raise _validation.refuse("splits", "folders that do not overlap", names)
    try:
        return trees if names else find_splits(trees[0])
    except UnclearLayout as cause:
        raise ValueError(
            f"Cannot tell which folders in {root} are the classes, as {cause}. These "
            f"are its folders, with their numbers of images:\n{trees[0].outline()}\n"
            'Name the folders that hold the class folders: `splits=("a", "b")` for a '
            'training and a test folder, `splits="a"` for one, or `splits="."` for '
            "this one. Name a folder of images without classes as `unlabelled=`."
        ) from None


def _within(folder: Path, files: list[Path]) -> Tree:
    depth = len(folder.parts)
    if inside := [file for file in files if file.parts[:depth] == folder.parts]:
        return Tree(folder, inside)
    raise FileNotFoundError(f"{folder} holds no images, IDX files or .amat files.")
