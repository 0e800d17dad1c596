"""The command line and Dagster use only the API. import-linter sees imports, and not attributes."""

import ast
from pathlib import Path

import pytest

import dq_assets


@pytest.mark.parametrize("shell", ["cli", "orchestration"])
def test_a_shell_uses_neither_a_projects_journal_nor_its_warehouse(shell):
    files = set(Path(dq_assets.__file__).with_name(shell).glob("*.py"))
    uses = [
        f"{file.name}:{node.lineno}"
        for file in files
        if file.name != "resource.py"  # its job is to hand out a connection
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("journal", "warehouse")
        if not ast.unparse(node.value).endswith("config")  # which has only the address
    ]
    assert (len(files) > 1, uses) == (True, [])
