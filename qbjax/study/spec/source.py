"""Compares versions of a plug-in's source file, to tell whether an edit changed the code that stored results ran."""

import ast
import hashlib
from dataclasses import dataclass
from functools import cached_property

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_ASSIGNMENTS = ast.Assign, ast.AnnAssign, ast.With


@dataclass(frozen=True)
class SourceFile:
    """The content of one source file. A file that is not Python is compared by its bytes alone."""

    content: bytes
    is_python: bool = True

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def statement_hashes(self) -> list[str]:
        """Return a hash of each top-level statement. Comments, docstrings and layout do not affect them."""
        return list(map(_hash, self._statements)) if self.is_python else [self.sha256]

    def keeps(self, earlier: list[str]) -> bool:
        """Whether the file still runs the code whose `statement_hashes` were `earlier`.

        It does if it holds those statements in order, and adds only definitions of names that they neither use nor
        define.
        """
        if not self.is_python:
            return earlier == self.statement_hashes()
        kept: list[ast.stmt] = []
        added: list[ast.stmt] = []
        for statement in self._statements:
            is_next = earlier[len(kept) : len(kept) + 1] == [_hash(statement)]
            (kept if is_next else added).append(statement)
        names_in_use = {node.id for statement in kept for node in ast.walk(statement) if isinstance(node, ast.Name)}
        names_in_use.update(*map(_defined_by, kept))
        return len(kept) == len(earlier) and all(
            names and not names & names_in_use for names in map(_defined_by, added)
        )

    def texts_in_assignments(self) -> list[str]:
        """Return the string literals in top-level assignments and `with` statements, where a module reads its data."""
        if not self.is_python:
            return []
        assignments = [statement for statement in self._statements if isinstance(statement, _ASSIGNMENTS)]
        constants = (
            node.value for statement in assignments for node in ast.walk(statement) if isinstance(node, ast.Constant)
        )
        return [value for value in constants if isinstance(value, str)]

    @cached_property
    def _statements(self) -> list[ast.stmt]:
        """The top-level statements, without docstrings, and with one import statement for each imported name."""
        statements: list[ast.stmt] = []
        for statement in _DocstringRemover().visit(ast.parse(self.content)).body:
            # Each imported name on its own, so that adding one to a line is an addition.
            if isinstance(statement, ast.Import):
                statements += [ast.Import([name]) for name in statement.names]
            elif isinstance(statement, ast.ImportFrom):
                statements += [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
            else:
                statements.append(statement)
        return statements


class _DocstringRemover(ast.NodeTransformer):
    """Removes docstrings, other bare constants and `pass` from a syntax tree."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None


def _hash(statement: ast.stmt) -> str:
    # Written out as code, since a dump of the tree differs between versions of Python.
    return hashlib.sha256(ast.unparse(statement).encode()).hexdigest()[:16]


def _defined_by(statement: ast.stmt) -> set[str]:
    """Return the names that a statement binds, or none if it is not a plain definition, import or assignment."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names} - {"*"}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        nodes = [node for target in targets for node in ast.walk(target)]
        if not any(isinstance(node, ast.Attribute | ast.Subscript) for node in nodes):
            return {node.id for node in nodes if isinstance(node, ast.Name)}
    return set()
