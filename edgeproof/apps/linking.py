"""Takes from a file of parts just the definitions that some code uses, as a linker does.

A file of parts is ordinary Python, Kotlin or JavaScript. Its first paragraph is about itself. Then come its
imports and its constants, one a line, and its other definitions, which blank lines set apart. Names are
matched as words, so no local variable may be called as a part is.
"""

import re
from typing import NamedTuple

_STRING = r'""".*?"""|"(?:\\.|[^"\\\n])*"'
_COMMENT = {".py": r"#[^\n]*", ".kt": r"//[^\n]*|/\*.*?\*/", ".js": r"//[^\n]*|/\*.*?\*/"}
_IMPORT = re.compile(r"((?:from \S+ )?import (?:\w+\.)*(?:\w+ as )?)(\w+(?:, \w+)*)")
_CONSTANT = re.compile(r"(?:(?:private )?const (?:val )?)?([A-Z]\w*) = ")
_DEFINITION = re.compile(r"\b(?:class|const|def|fun|function|let|typealias|val) (?:[\w<>]+\.)?(\w+)")


class Linked(NamedTuple):
    """Each in the order of the file of parts."""

    imports: str = ""
    constants: str = ""
    definitions: str = ""


def link(code: str, parts: str, suffix: str) -> Linked:
    def bare(text: str) -> str:
        return re.sub(f"{_STRING}|{_COMMENT[suffix]}", "", text, flags=re.DOTALL)

    imports, constants, definitions = [], [], {}
    for paragraph in re.split(r"(?<=\n\n)(?=\S)", parts)[1:]:
        lines = paragraph.strip().splitlines()
        if _IMPORT.fullmatch(lines[0]):
            imports.append(lines)
        elif _CONSTANT.match(lines[0]):
            constants.append({_CONSTANT.findall(line)[0]: line for line in lines})
        else:
            definitions[_DEFINITION.findall(bare(paragraph))[0]] = paragraph

    unused = definitions | {name: line for group in constants for name, line in group.items()}
    used, waiting = set(), [code]
    while waiting:
        words = set(re.findall(r"\w+", bare(waiting.pop())))
        used |= words
        waiting += [unused.pop(name) for name in words & unused.keys()]

    return Linked(
        _in_groups([[line for one in group if (line := _importing(one, used))] for group in imports]),
        _in_groups([[line for name, line in group.items() if name in used] for group in constants]),
        "".join(text for name, text in definitions.items() if name in used).strip(),
    )


def _importing(line: str, used: set[str]) -> str | None:
    """The import, of just those of its names that are used."""
    [(start, names)] = _IMPORT.findall(line)
    kept = [name for name in names.split(", ") if name in used]
    return start + ", ".join(kept) if kept else None


def _in_groups(groups: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in groups if lines)
