"""One sentence for a call that no overload takes."""

import ast
import numbers
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jagged import _core


class _Kind(NamedTuple):
    words: str
    takes: Callable[[Any], bool]


def _is_array(x: object) -> bool:
    return hasattr(type(x), "__dlpack__")


def _is_int(x: object) -> bool:
    return (
        not isinstance(x, bool) and isinstance(x, numbers.Integral) and -(2**63) <= int(x) < 2**63
    )


def _is_list(x: object) -> bool:
    return isinstance(x, Sequence) and not isinstance(x, str | bytes)


# By the names in the signatures. Any other is one of the module's classes, or takes anything.
_KINDS = {
    "None": _Kind("None", lambda x: x is None),
    "bool": _Kind("True or False", lambda x: type(x) is bool),
    "int": _Kind("an int", _is_int),
    "float": _Kind("a number", lambda x: isinstance(x, numbers.Real)),
    "str": _Kind("a str", lambda x: isinstance(x, str)),
    "PathLike": _Kind("a path", lambda x: isinstance(x, os.PathLike)),
    # It stands beside the int of a size.
    "NestedInt": _Kind(
        "", lambda x: isinstance(x, _core.NestedInt) or getattr(x, "shape", 0) == ()
    ),
    "_TensorLike": _Kind("a dense tensor", _is_array),
    "_TorchDevice": _Kind("a torch.device", lambda x: type(x).__name__ == "device"),
    "_DTypeLike": _Kind(
        "one of the dtypes " + "/".join(dtype.name for dtype in _core.DType),
        lambda x: any(dtype.__eq__(x) is True for dtype in _core.DType),
    ),
}

_TAKES_TWO = "to compare with a number, use {}imum"
_HINTS = {("max", "dim"): _TAKES_TWO.format("max"), ("min", "dim"): _TAKES_TWO.format("min")}


def _either(words: list[str]) -> str:
    known = [word for word in dict.fromkeys(words) if word]
    *others, last = [word for word in known if word != "None"] or known
    return f"{', '.join(others)} or {last}" if others else last


def _entries(kinds: list[_Kind]) -> str:
    return _either([kind.words.removeprefix("a ").removeprefix("an ") for kind in kinds])


def _kinds_of(annotation: ast.expr | None) -> list[_Kind]:
    """The alternatives of a parameter."""
    if isinstance(annotation, ast.BinOp):
        return _kinds_of(annotation.left) + _kinds_of(annotation.right)
    name = ast.unparse(annotation).split("[")[0].split(".")[-1] if annotation else "object"
    if isinstance(annotation, ast.Subscript) and name in ("Sequence", "list", "tuple"):
        inner = annotation.slice
        count = len(inner.elts) if isinstance(inner, ast.Tuple) else None
        kinds = _kinds_of(inner.elts[0] if isinstance(inner, ast.Tuple) else inner)

        def takes(x: Any) -> bool:  # noqa: ANN401
            fits = _is_list(x) and count in (None, len(x))
            return fits and all(any(kind.takes(entry) for kind in kinds) for entry in x)

        return [_Kind(f"a {'pair' if count == 2 else 'list'} of {_entries(kinds)}", takes)]
    if name in _KINDS:
        return [_KINDS[name]]
    kind = getattr(_core, name, object)
    return [_Kind(f"a {name}", lambda x: isinstance(x, kind))]


def _describe(x: object) -> str:
    if type(x) in (list, tuple):
        entries: Any = x
        types = " and ".join(dict.fromkeys(type(entry).__name__ for entry in entries))
        return f"a {type(x).__name__} of {len(entries)} {types}".rstrip()
    if x is None or isinstance(x, type | float) or "dtype" in type(x).__name__.lower():
        return str(x)
    if type(x) is int:
        return str(x) if _is_int(x) else "an int of more than 64 bits"
    return f"a {type(x).__name__}"


class _Mismatch(NamedTuple):
    # How many arguments came before it and fit.
    progress: int
    problem: str = ""
    parameter: str = ""
    wanted: Sequence[str] = ()


def _first_mismatch(signature: str, args: Sequence[Any], kwargs: dict[str, Any]) -> _Mismatch:
    (function,) = ast.parse(re.sub(r"\\=?\d+", "...", signature) + ": ...").body
    assert isinstance(function, ast.FunctionDef)
    declared = function.args
    positional = declared.posonlyargs + declared.args
    named = {x.arg: x for x in positional + declared.kwonlyargs}
    given = dict(zip((x.arg for x in positional), args, strict=False))
    if twice := given.keys() & kwargs.keys():
        return _Mismatch(len(given), f"{twice.pop()} is given twice")
    for progress, (name, value) in enumerate((given | kwargs).items()):
        if name not in named:
            names = ", ".join(name for name in named if name != "self")
            return _Mismatch(progress, f"there is no parameter {name}; it takes {names or 'none'}")
        kinds = _kinds_of(named[name].annotation)
        if not any(kind.takes(value) for kind in kinds):
            return _Mismatch(progress, _describe(value), name, [kind.words for kind in kinds])
    if len(args) > len(positional):
        names = ", ".join(x.arg for x in positional if x.arg != "self") or "nothing"
        keywords = ", ".join(x.arg for x in declared.kwonlyargs)
        more = f"; {keywords} must be given by name" if keywords else ""
        return _Mismatch(len(given), f"there are too many arguments, since it takes {names}{more}")
    required = positional[: len(positional) - len(declared.defaults)]
    required += [x for x, d in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if not d]
    progress = len(given) + len(kwargs)
    if missing := [x.arg for x in required if x.arg not in given | kwargs]:
        return _Mismatch(progress, f"{missing[0]} is missing")
    shown = [f"{name} = {_describe(x)}" for name, x in (given | kwargs).items() if name != "self"]
    return _Mismatch(progress + 1, f"it cannot take {', '.join(shown)}")


def explain(function: Any, values: list[Any], keywords: tuple[str, ...]) -> str:  # noqa: ANN401
    """Blames the argument at which the closest overloads stop."""
    args = values[: len(values) - len(keywords)]
    kwargs = dict(zip(keywords, values[len(args) :], strict=True))
    found = [_first_mismatch(overload[0], args, kwargs) for overload in function.__nb_signature__]
    closest = max(found, key=lambda mismatch: mismatch.progress)
    name = function.__qualname__.removesuffix(".__init__").lstrip("_")
    if not closest.parameter:
        return f"{name}: {closest.problem}"
    alike = [x for x in found if x.progress == closest.progress and x.parameter]
    parameter = " or ".join(dict.fromkeys(x.parameter for x in alike))
    wanted = _either([words for x in alike for words in x.wanted])
    hint = next((f"; {_HINTS[key]}" for x in alike if (key := (name, x.parameter)) in _HINTS), "")
    return f"{name}: {parameter} must be {wanted}, not {closest.problem}{hint}"
