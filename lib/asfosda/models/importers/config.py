"""A MONAI bundle's config as data. References and simple `$` expressions are worked out here, and never executed."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

REFERENCE = re.compile(r"@((?:#|::)*\w+(?:(?:#|::)\w+)*)")
MAX_PRODUCT = 10**7
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "list": list,
    "tuple": list,
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
}

Location = tuple[str, ...]


class Unresolved:
    """A value that only running code could give. It is an error only where it is needed."""

    def __init__(self, location: Location, text: str) -> None:
        self.problem = (
            f"its config computes {'#'.join(location)} by code that is not run here: {text}. Write the value instead"
        )


def needed(value: Any) -> Any:
    """`value`, if no part of it is unresolved."""
    if isinstance(value, Unresolved):
        raise ValueError(value.problem)
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        needed(part)
    return value


class Config:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._resolved: dict[Location, Any] = {}

    def get(self, key: str) -> Any:
        """A top-level item with its references followed, or None."""
        return self._at((key,)) if key in self._document else None

    def _at(self, location: Location) -> Any:
        if location not in self._resolved:
            self._resolved[location] = Unresolved(location, "it refers to itself")
            raw: Any = self._document
            try:
                for key in location:
                    raw = raw[int(key)] if isinstance(raw, list) else raw[key]
            except LookupError, TypeError, ValueError:
                self._resolved[location] = Unresolved(location, "it is not in the file")
            else:
                self._resolved[location] = self._resolve(raw, location)
        return self._resolved[location]

    def _resolve(self, raw: Any, location: Location) -> Any:
        if isinstance(raw, dict):
            return {key: self._resolve(value, (*location, str(key))) for key, value in raw.items()}
        if isinstance(raw, list):
            return [self._resolve(value, (*location, str(index))) for index, value in enumerate(raw)]
        if not isinstance(raw, str) or raw[:1] not in ("@", "%", "$"):
            return raw
        if raw[0] != "$":
            return self._follow(raw[1:], location)
        code = REFERENCE.sub(lambda match: f"__reference__({match[1]!r})", raw[1:])
        try:
            return self._evaluate(ast.parse(code.strip(), mode="eval").body, location)
        except SyntaxError, ValueError, TypeError, LookupError, ArithmeticError:
            return Unresolved(location, raw)

    def _follow(self, reference: str, origin: Location) -> Any:
        """Each leading separator goes up one level from where the reference stands."""
        path = reference.replace("::", "#")
        up = len(path) - len(path.lstrip("#"))
        return self._at((*(origin[:-up] if up else ()), *path[up:].split("#")))

    def _evaluate(self, node: ast.expr, origin: Location) -> Any:
        def value(part: ast.expr) -> Any:
            result = self._evaluate(part, origin)
            return needed(result) if isinstance(result, Unresolved) else result

        match node:
            case ast.Constant():
                return node.value
            case ast.List() | ast.Tuple():
                return [value(element) for element in node.elts]
            case ast.IfExp():
                return value(node.body if value(node.test) else node.orelse)
            case ast.BoolOp():
                for operand in node.values:
                    if bool(result := value(operand)) == isinstance(node.op, ast.Or):
                        break
                return result
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                operands = value(left), value(right)
                sizes = [
                    len(one) if isinstance(one, str | list) else abs(one)
                    for one in operands
                    if isinstance(one, str | list | int)
                ]
                if isinstance(op, ast.Mult) and len(sizes) == 2 and sizes[0] * sizes[1] > MAX_PRODUCT:
                    raise ValueError
                return OPERATORS[type(op)](*operands)
            case ast.Subscript():
                return value(node.value)[value(node.slice)]
            case ast.Call(ast.Name("__reference__"), [ast.Constant(str(reference))]):
                return self._follow(reference, origin)
            case ast.Call(ast.Attribute(ast.Attribute(ast.Name("os"), "path"), "join"), parts):
                return "/".join(map(value, parts))
            case ast.Call(ast.Name(name), [argument], []):
                return FUNCTIONS[name](value(argument))
            case ast.Call(
                ast.Attribute(target, "to" | "eval" | "cuda")
            ):  # A network moved to a device is that network.
                return value(target)
        raise ValueError
