"""Packages whose names load on first use, so that the command line starts without torch or pandas."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def load_on_use(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that offers what it imports under `if TYPE_CHECKING:`.

    Type checkers and editors read that block too, so there is no second list to keep in step with it.
    """
    module: Any = sys.modules[package]
    homes = {
        alias.name: statement.module
        for block in ast.parse(module.__loader__.get_source(package)).body
        if isinstance(block, ast.If) and ast.unparse(block.test) == "TYPE_CHECKING"
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
    }

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes[name]
        value = import_module(f"{package}.{name}") if home == package else getattr(import_module(home), name)
        setattr(module, name, value)
        return value

    return load, lambda: sorted({*vars(module), *homes})
