"""Reading a YAML that a user wrote."""

import re
from itertools import chain, islice
from pathlib import Path
from typing import Any

_HINTS = {"'\\t'": "; use spaces, not tabs", "escape": "; put a path with backslashes in single quotes"}
WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None, "~": None, "": None}
MAX_MERGED = 1_000_000  # Entries that `<<` copies, in all.
MAX_VALUES, MAX_DEPTH = 50_000, 32  # Aliases can make a small file stand for billions of values.


def read_yaml(file: Path, max_bytes: int, max_values: int = MAX_VALUES) -> dict[str, Any]:
    """The file's entries, with every scalar left as text, so that `no` or `007` stays what its author typed."""
    import yaml

    with file.open("rb") as stream:
        data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise ValueError(f"{file} is over the limit of {max_bytes >> 10:,} KB for such a YAML")
    try:
        entries = yaml.load(data, Loader=_loader())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "".join(advice for sign, advice in _HINTS.items() if sign in str(error.problem))
        if not hint and "\xa0".encode() in data:
            hint = "; the file has non-breaking spaces, as text from a web page does: make them plain spaces"
        raise ValueError(f"{file}{line}: not valid YAML: {error.problem}{hint}") from None
    except RecursionError:
        raise ValueError(f"{file} nests its entries too deep") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise ValueError(f"{file} is not a YAML file in UTF-8 or UTF-16") from None
    if not isinstance(entries, dict):
        raise ValueError(f"{file} has no entries of the form `name: value`")
    level: list[Any] = [entries]
    left = max_values
    for _ in range(MAX_DEPTH):
        inner = (one.values() if isinstance(one, dict) else one for one in level if not isinstance(one, str))
        level = list(islice(chain.from_iterable(inner), left + 1))
        if (left := left - len(level)) < 0:
            break
    if level:
        raise ValueError(f"{file} holds over {max_values:,} values once aliases are expanded, or nests them too deep")
    return entries


def _loader() -> Any:
    """PyYAML's loader of plain text, with the merge key `<<`, which only its typed loaders have."""
    import yaml

    class Loader(yaml.BaseLoader):
        merged = 0

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            entries = super().construct_mapping(node, deep)
            bases = entries.pop("<<", [])
            for base in bases if isinstance(bases, list) else [bases]:
                self.merged += len(entries) + len(base)
                if not isinstance(base, dict) or self.merged > MAX_MERGED:
                    problem = f"<< takes mappings, of {MAX_MERGED:,} entries at most"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
                entries = base | entries
            return entries

    return Loader


def scalar(text: str) -> Any:
    """The number, truth value or None that a scalar spells, as YAML or Python would. Nothing is ever evaluated."""
    text = text[:100]
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return float(text)
    return WORDS.get(text.lower(), text)
