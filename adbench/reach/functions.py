"""The functions of a version, what they mention, and the test files likeliest to call them."""

import ast
import copy
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from pathlib import PurePath

from adbench.model.calls import Function
from adbench.model.specs import Tree
from adbench.reach import files
from adbench.reach.cases import listing
from adbench.reach.outline import ON_IMPORT
from adbench.versions.tests import is_product

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_MOST_USERS = 10  # other files that are searched for a function's callers
_LONGEST_NAME = 200  # a longer string is prose, and not the name of a file or of an attribute


def parsed(tree: Tree, file: str) -> ast.Module | None:
    outline = files.parsed(tree, file)
    return outline.module if outline else None


@cache
def definitions(tree: Tree, file: str) -> dict[str, Definition]:
    """By `__qualname__`. Several under one name, such as overloads, count as one."""

    def walk(node: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Definition):
                yield prefix + child.name, child
                yield from walk(child, f"{prefix}{child.name}.<locals>.")
            elif isinstance(child, ast.ClassDef):
                yield from walk(child, f"{prefix}{child.name}.")
            elif not isinstance(child, ast.expr):
                yield from walk(child, prefix)

    module, found = parsed(tree, file), dict[str, Definition]()
    for name, node in walk(module, "") if module else ():
        if name in found:  # a property and its setter, or alternatives under an `if`
            merged = copy.copy(node)
            merged.body, merged.lineno = [*found[name].body, *node.body], found[name].lineno
            vars(merged)["spans"] = [*_spans(found[name]), *_spans(node)]
            node = merged
        found[name] = node
    return found


def around(known: dict[str, Definition], line: int) -> str:
    """The innermost of these functions that holds the line, or ""."""
    holding = ((s.start, name) for name, node in known.items() for s in _spans(node) if line in s)
    return max(holding, default=(0, ""))[1]


def classes_around(tree: Tree, file: str, line: int) -> list[str]:
    """The outermost first."""
    return [node.name for node in _classes(tree, file) if line in _spans(node)[0]]


def has_fewer(was: dict[str, Definition], now: dict[str, Definition], name: str) -> bool:
    """Of the functions with this name. Those of `singledispatch` often share one."""
    return name not in now or len(_spans(now[name])) < len(_spans(was[name]))


def differs(was: Definition | None, now: Definition) -> bool:
    """In more than its annotations."""

    def told(node: Definition) -> list[object]:
        names = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        parts = [*node.args.defaults, *node.args.kw_defaults, *node.decorator_list]
        body = node.body[bool(ast.get_docstring(node)) :]
        return [type(node), names, *(each and ast.dump(each) for each in [*parts, *body])]

    return was is None or told(was) != told(now)


@cache
def bindings(tree: Tree, file: str) -> dict[str, list[str]]:
    """What each name is set to as the file is imported."""
    outline, found = files.parsed(tree, file), dict[str, list[str]]()
    for statement in outline.parts[ON_IMPORT] if outline else ():
        node = next(iter(statement.nodes), None)
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                source = f"{getattr(node, 'module', '')} {alias.name}"
                found.setdefault(alias.asname or alias.name, []).append(source)
        elif not issubclass(statement.kind, Definition):
            for name in statement.binds:
                found.setdefault(name, []).append(statement.text)
    return found


def imported_from_outside(tree: Tree, file: str) -> set[str]:
    """The names that the file takes from other packages than the project's."""
    found, module = set[str](), parsed(tree, file)
    for node in ast.walk(module) if module else ():
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for alias in node.names:
                source = getattr(node, "module", None) or alias.name
                if source.partition(".")[0] not in tree.packages:
                    found.add(alias.asname or alias.name.partition(".")[0])
    return found


@cache
def mentions(node: Definition) -> set[str]:
    defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
    body = node.body[bool(ast.get_docstring(node)) :]
    return set[str]().union(*map(words_in, [*body, *defaults]))


def words_in(node: ast.AST) -> set[str]:
    """Its names and attributes, what it imports, and the parts of strings that could be paths."""
    found = set[str]()
    for each in ast.walk(node):
        for key in ("id", "attr", "module", "name", "value"):
            text = getattr(each, key, None)
            if isinstance(text, str) and len(text) < _LONGEST_NAME and " " not in text:
                found.update(re.findall(r"\w+", text))
    return found


def module_name(file: str) -> str:
    path = PurePath(file)
    return (path.parent if path.stem == "__init__" else path).stem


def modules_naming(tree: Tree, words: set[str]) -> Iterator[str]:
    """The library's modules that hold all these words."""
    return (n for n in _python(tree) if words <= text_of(tree, n) and is_product(tree.root, n))


@cache
def text_of(tree: Tree, file: str) -> set[str]:
    """All its words."""
    return set(re.findall(r"\w+", files.contents(tree, file).decode(errors="replace")))


def words_for(function: Function) -> list[str]:
    """By which a test is likely to name it: its own name, and that of what holds it."""
    parts = [part for part in function.name.split(".") if part != "<locals>"]
    is_implicit = parts[1:] and (parts[-1].startswith("__") or parts[-1] == "forward")
    return list(dict.fromkeys([parts[0], *([] if is_implicit else parts[-1:])]))


@cache
def callers(tree: Tree, function: Function) -> list[Function]:
    """The functions of its own file that name it and those that name them, and the functions of a
    few other files that name it or its class. One that it is registered with counts too."""
    known, found = definitions(tree, function.file), [function.name]
    for decorator in known[function.name].decorator_list if function.name in known else ():
        found += sorted(words_in(decorator) & known.keys() - {*found})
    for _ in range(2):
        names = {name.rpartition(".")[2] for name in found}
        found += [n for n, node in known.items() if n not in found and names & mentions(node)]
    word = words_for(function)[0]
    others = (name for name in modules_naming(tree, {word}) if name != function.file)
    return [Function(function.file, name) for name in found[1:]] + [
        Function(file, name)
        for file in islice(others, _MOST_USERS)
        for name, node in definitions(tree, file).items()
        if _names_for(tree, file, word) & mentions(node)
    ]


@cache
def _names_for(tree: Tree, file: str, word: str) -> set[str]:
    """With those that the file gives it, as by `import ... as`."""
    bound = bindings(tree, file).items()
    return {word, *(name for name, texts in bound if word in re.findall(r"\w+", " ".join(texts)))}


def likeliest(
    tree: Tree, tests: Collection[str], file: str, own: Collection[str], near: Collection[str]
) -> dict[str, float]:
    """The test files that give any sign of using something in this file, with how strong that is.

    `own` are the words that name it, and `near` those that name what uses it.
    """
    module, folders, scores = module_name(file).strip("_"), set(PurePath(file).parts[1:-1]), {}
    for name in tests:
        words, test = text_of(tree, name), PurePath(name)
        stem = re.sub(r"^test_|_tests?$", "", test.stem).strip("_")
        score = 4 * (not words.isdisjoint(own)) + 2 * (bool(own) and words.issuperset(own))
        score += 2 * (not words.isdisjoint(near))
        if module:
            score += 4 * (stem == module) + (module in stem or stem in module)
        if score:
            scores[name] = score + len(folders.intersection(test.parts)) / 2
    return scores


def _spans(node: Definition | ast.ClassDef) -> list[range]:
    """With its decorators."""
    start = min(each.lineno for each in [node, *node.decorator_list])
    return vars(node).get("spans") or [range(start, (node.end_lineno or 0) + 1)]


@cache
def _classes(tree: Tree, file: str) -> list[ast.ClassDef]:
    module = parsed(tree, file)
    return [node for node in (ast.walk(module) if module else ()) if isinstance(node, ast.ClassDef)]


@cache
def _python(tree: Tree) -> list[str]:
    return [name for name, *_ in listing(tree) if name.endswith(".py")]
