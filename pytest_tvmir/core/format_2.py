"""Formats 1 and 2 did not show how an importer had arranged the weights."""

from __future__ import annotations

import json
import re

from pytest_tvmir.core.format_1 import WEIGHT_NAMES

_TRANSPOSITION = re.compile(r'\.transpose\(\d, \d, \d, \d\)(?="$)')
_SUPPLIED_WEIGHTS = re.compile(r"\n(?:supplied\(.*\n)+\Z")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def ir_as_format_2_had_it(ir: str) -> str:
    def without_transpositions(names: re.Match[str]) -> str:
        plain = (_TRANSPOSITION.sub("", name) for name in _STRING.findall(names[0]))
        return " | ".join(sorted(plain, key=json.loads))

    return WEIGHT_NAMES.sub(without_transpositions, _SUPPLIED_WEIGHTS.sub("", ir))
