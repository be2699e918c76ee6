"""Tell a user's comments from the text that is compared, and put them back after an update.

The plugin writes lines that start with `#` too. Such a line is the plugin's only if it has one of
the forms below, and stands where the plugin writes that form. Any other is a comment.
"""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytest_tvmir.snapshot.format import (
    KNOWN_BUG,
    NOT_RUN,
    RIGHT,
    SAMPLE,
    SHOWS_AS,
    UNVERIFIED,
    UnusableSnapshot,
)

_BEFORE = "# before"
_AFTER = "# after "
_BEFORE_AND_AFTER = "# before and after "
_SKIPPED_PASS = re.compile(r"# skipped: .* \(.*\)")
_IDLE_PASS = re.compile(r"# (.*) changed nothing")
_KERNELS = re.compile(r"# kernels for \S+ sm_\w+")
_LAUNCH = re.compile(r"# \S+: grid \(.*\), block \(.*\), shared memory \d+ bytes.*")
# The IR has a `#` only inside a string.
_CODE_AND_COMMENT = re.compile(r'((?:[^"#]|"(?:\\.|[^"\\])*")*?)(\s*#.*)')


class Comment(NamedTuple):
    text: str
    line: int
    """The index of the compared line that it stands above, or at the end of."""
    is_trailing: bool = False


def split(text: str, is_sweep: bool) -> tuple[str, tuple[Comment, ...]]:
    """Give the text that is compared, and the comments in it. Raises UnusableSnapshot."""
    lines = text.splitlines()
    titles = [line for line in lines if line.startswith((_AFTER, _BEFORE_AND_AFTER))]
    kept: list[str] = []
    entry: list[str] = []  # These are the kept lines since the latest sample, less blank ones.
    gap: list[str] = []  # These are the blank lines and comments since the latest kept line.
    comments: list[Comment] = []
    for index, whole in enumerate(lines):
        line, trailing = _cut_trailing_comment(whole)
        may_be_title = "" in gap or not entry or entry[-1].startswith((SAMPLE, _AFTER))
        starts_sample = is_sweep and may_be_title and _starts_sample(lines, index)
        if not starts_sample and not _is_compared(line, entry, may_be_title, titles):
            gap.append(whole)
            continue
        _require_one_reading(line, entry)
        if not any(gap):
            kept += gap
        elif "" in gap and (starts_sample or _may_follow_a_blank(line, entry)) and kept:
            kept.append("")
        comments += (Comment(comment, len(kept)) for comment in gap if comment)
        if trailing:
            comments.append(Comment(trailing, len(kept), is_trailing=True))
        if starts_sample:
            entry = []
        kept.append(line)
        entry.append(line)
        gap = []
    comments += (Comment(comment, len(kept)) for comment in gap if comment)
    return "".join(f"{line}\n" for line in kept), tuple(comments)


def _cut_trailing_comment(line: str) -> tuple[str, str]:
    if line.startswith("#"):
        # A reason may hold a `#`, but never two blanks in a row.
        found = re.fullmatch(r"(.*?)(\s{2,}#.*)", line)
    else:
        found = _CODE_AND_COMMENT.fullmatch(line)
    if found is None:
        return line, ""
    return found[1], found[2]


def _starts_sample(lines: list[str], index: int) -> bool:
    """A sample's label is followed by its state, before any IR."""
    if not lines[index].startswith(SAMPLE):
        return False
    for line in lines[index + 1 :]:
        if line.startswith((RIGHT, KNOWN_BUG, UNVERIFIED)):
            return True
        if line and not line.lstrip().startswith("#"):
            break
    return False


def _is_compared(line: str, entry: list[str], may_be_title: bool, titles: list[str]) -> bool:
    if not line.startswith("#"):
        return bool(line)
    if _LAUNCH.fullmatch(line):
        return True
    if line.startswith(_AFTER):
        return may_be_title and _BEFORE in entry
    # All other forms stand above the IR.
    if not all(earlier.startswith("#") for earlier in entry):
        return False
    previous = entry[-1] if entry else ""
    if line == RIGHT:
        return previous.startswith(SAMPLE)
    if line.startswith(SHOWS_AS):
        return previous.startswith(KNOWN_BUG)
    if line.startswith((KNOWN_BUG, UNVERIFIED)):
        return not previous or previous.startswith((SAMPLE, KNOWN_BUG, SHOWS_AS))
    if idle := _IDLE_PASS.fullmatch(line):
        return any(idle[1] in title.partition(" after ")[2] for title in titles)
    if line == _BEFORE or _SKIPPED_PASS.fullmatch(line):
        return bool(titles) and _BEFORE not in entry
    return line.startswith((NOT_RUN, _BEFORE_AND_AFTER)) or bool(_KERNELS.fullmatch(line))


def _may_follow_a_blank(line: str, entry: list[str]) -> bool:
    """Say whether a blank line beside a comment may be the plugin's, and not only padding."""
    if not entry or line.startswith(" "):
        return False
    return not entry[-1].startswith("#") or bool(_KERNELS.fullmatch(entry[-1]))


def _require_one_reading(line: str, entry: list[str]) -> None:
    """Refuse two lines where the plugin writes one, as an update could drop the user's."""
    rivals = []
    if line.startswith((_AFTER, _BEFORE_AND_AFTER)):
        rivals = [other for other in entry if other.startswith((_AFTER, _BEFORE_AND_AFTER))]
    elif line.startswith(SAMPLE) and entry and entry[-1].startswith(SAMPLE):
        rivals = entry[-1:]
    if rivals:
        raise UnusableSnapshot(
            f"has both {rivals[0]!r} and {line!r}, where the plugin writes one line. "
            "Reword or indent the one that is a comment"
        )


def put_back(comments: Sequence[Comment], old: str, new: str) -> str:
    """Carry the comments of the text `old` over to `new`. Each stays with its line if it can."""
    old_lines, new_lines = old.splitlines(), new.splitlines()
    places = {len(old_lines): len(new_lines)}
    matcher = difflib.SequenceMatcher(None, old_lines, new_lines)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        last = max(new_start, new_end - 1)
        for offset in range(old_end - old_start):
            places[old_start + offset] = min(new_start + offset, last)
    above = defaultdict(list)
    for comment in comments:
        place = places[comment.line]
        if not comment.is_trailing:
            above[place].append(comment.text)
        elif new_lines[place : place + 1] == [old_lines[comment.line]]:
            new_lines[place] += comment.text
        else:
            above[place].append(comment.text.lstrip())
    lines = []
    for place, line in enumerate(new_lines):
        lines += [*above[place], line]
    lines += above[len(new_lines)]
    return "".join(f"{line}\n" for line in lines)
