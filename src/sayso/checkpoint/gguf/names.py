"""Which files a name stands for: a split model's parts, and the choice in `owner/repo:Q4_K_M`."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from sayso.errors import SaysoError
from sayso.messages import show, show_all

_PART = re.compile(r"(.*)-[0-9]{5}-of-(00[0-9]{3})(\.gguf)", re.IGNORECASE | re.DOTALL)
_QUANTIZATION = re.compile(
    r"(?<![^-._/])(?:UD-)?(?:[IT]?Q[0-9]|B?FP?(?:16|32)|[MN][XV]FP4)\w*$", re.IGNORECASE
)


def split_tag(name: str) -> tuple[str, str | None]:
    """The repository, and what follows its colon."""
    repository, colon, tag = name.partition(":")
    return repository, tag if colon else None


def parts_of(file: str) -> tuple[str, ...]:
    """All the files of the model that this one belongs to."""
    if not (match := _PART.fullmatch(file)) or not int(count := match[2]):
        return (file,)
    return tuple(f"{match[1]}-{n + 1:05}-of-{count}{match[3]}" for n in range(int(count)))


def models_among(files: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Each model's parts, by its name with no ending. Of one that is there both whole and split, the whole."""
    models = {}
    for parts in sorted({parts_of(file) for file in files if _is_model(file)}, key=lambda p: (-len(p), p)):
        models[match[1] if (match := _PART.fullmatch(parts[0])) else parts[0][: -len(".gguf")]] = parts
    return models


def models_in(folder: Path) -> dict[str, tuple[str, ...]]:
    return models_among(path.name for path in folder.iterdir() if not path.name.startswith("."))


def tags_of(files: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Each model's parts, by the shortest tag that chooses it."""
    models = models_among(files)
    short = {stem: match[0] if (match := _QUANTIZATION.search(stem)) else "" for stem in models}
    return {
        short[stem] if _matching(short[stem], models) == [stem] else parts[0]: parts
        for stem, parts in sorted(models.items())
    }


def choose(repository: str, tag: str | None, files: Iterable[str]) -> tuple[str, ...]:
    """The parts of the model that a tag names: a quantization such as Q4_K_M, or a file."""
    models = models_among(files := list(files))
    if tag and tag.lower().endswith(".gguf") and tag in files:
        return parts_of(tag)
    if len(found := _matching(tag or "", models)) == 1:
        return models[found[0]]
    if not models:
        raise SaysoError(f"{show(repository)} has no GGUF files.", "Leave out the colon and what follows it.")
    tags = [each for each, parts in tags_of(files).items() if not found or parts in map(models.get, found)]
    fault = f"{'several GGUF files' if found else 'no GGUF file'} for {show(tag)}" if tag else "GGUF files"
    raise SaysoError(
        f"{show(repository)} has {fault}.",
        f"Choose one of {show_all(tags, 40)}, as in {repository}:{tags[0]}",
    )


def _is_model(file: str) -> bool:
    """A vision model's projector and an importance matrix are GGUF files too."""
    name = PurePosixPath(file).name.lower()
    return name.endswith(".gguf") and "mmproj" not in name and not name.endswith("imatrix.gguf")


def _matching(tag: str, stems: Iterable[str]) -> list[str]:
    """Those whose quantization it is, or else those that have it as a word."""
    word = re.compile(rf"(?<![^-._/]){re.escape(tag)}(?![^-./])", re.IGNORECASE)
    found = [stem for stem in stems if tag and word.search(stem)]
    exact = [stem for stem in found if (own := _QUANTIZATION.search(stem)) and own[0].lower() == tag.lower()]
    return exact or found
