"""TVM's per-thread scopes, for carrying into another thread."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import tvm


def current_scopes() -> list[AbstractContextManager[Any]]:
    scopes = [tvm.transform.PassContext.current(), tvm.target.Target.current(allow_none=True)]
    return [scope for scope in scopes if scope is not None]
