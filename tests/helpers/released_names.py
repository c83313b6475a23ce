"""What a release defines, and whether today's code can be called in the same ways.

To pin a release: PYTHONPATH=ITS_CHECKOUT/src python -P tests/helpers/released_names.py > tests/data/vN/signatures.json
"""

import ast
import inspect
import json
import pkgutil
from importlib import import_module

import acmap

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parameters(value):
    """Such as ["task", "seed=", "*force=", "*", "**"]: `=` has a default, and `*name` is given by name alone."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        marks.get(each.kind)
        or f"{'' if each.kind in _POSITIONAL else '*'}{each.name}{'' if each.default is each.empty else '='}"
        for each in found
    ]


def breaks(value, released):
    """Whether the shortest or the longest call of the release, by position or by name, no longer fits."""
    named = [each for each in released if each not in ("*", "**")]
    renamed = getattr(value, "renamed_arguments", {})
    for given in (named, [each for each in named if not each.endswith("=")]):
        by_position = [each for each in given if not each.startswith("*")]
        for split in (len(by_position), by_position[:1] in (["self"], ["cls"])):
            names = [renamed.get(each.strip("*="), each.strip("*=")) for each in given]
            try:
                bound = inspect.signature(value).bind(*names[:split], **{name: name for name in names[split:]})
            except TypeError:
                return True
            if any(bound.arguments.get(name) != name for name in names if name in bound.signature.parameters):
                return True
    return False


def _defined(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        for target in (
            getattr(node, "targets", [getattr(node, "target", None)]) if "Assign" in type(node).__name__ else ()
        ):
            yield from (each.id for each in ast.walk(target) if isinstance(each, ast.Name))


def _names_of(module):
    for name in (name for name in _defined(module) if not name.startswith("_") and hasattr(module, name)):
        value = getattr(module, name)
        is_own = getattr(value, "__module__", None) == module.__name__ and callable(value)
        yield name, parameters(value) if is_own else None
        for member, item in vars(value).items() if is_own and inspect.isclass(value) else ():
            is_function = inspect.isfunction(item) or isinstance(item, classmethod | staticmethod)
            if not member.startswith(("_", "model_")) and (is_function or "property" in type(item).__name__):
                yield f"{name}.{member}", parameters(getattr(value, member)) if is_function else None


if __name__ == "__main__":
    modules = [each.name for each in pkgutil.walk_packages(acmap.__path__, "acmap.") if "__main__" not in each.name]
    lines = [f"{json.dumps(name)}: {json.dumps(dict(_names_of(import_module(name))))}" for name in modules]
    print("{\n" + ",\n".join(lines) + "\n}")
