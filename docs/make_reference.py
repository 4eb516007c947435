"""Write reference.md from the docstrings and the commands' help: make docs"""

import importlib
import inspect
import re
from pathlib import Path

import typer.main

from crfkit.cli.commands import app

PAGE = Path(__file__).with_name("reference.md")
MODULES = "crfkit", "crfkit.chain", "crfkit.graph", "crfkit.dense", "crfkit.nn", "crfkit.cluster"
# What one part of crfkit asks of another, and users have no need of.
INTERNAL = {
    *("annotate", "attribute_table", "batch_of", "chain_weights", "contributions", "emissions"),
    *("asked", "extra_repr", "from_file", "legal", "listed", "succeed"),
    *("summary", "to_bytes", "within"),
}


def signature(name, function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def prose(thing):
    """A docstring as Markdown, with NumPy's list of parameters as bullets."""
    text, *sections = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(thing) or "")
    for title, entries in zip(sections[::2], sections[1::2], strict=True):
        bullets = re.sub(r"^(\S.*?)(?:\n {4}| : )", r"- `\1`: ", entries, flags=re.MULTILINE)
        text += f"\n\n{title}:\n\n" + bullets.replace("\n    ", " ")
    return text


def members(kind):
    """The methods and properties that crfkit defines, with the function behind each."""
    found = {}
    for owner in reversed(kind.__mro__):
        if owner.__module__.startswith("crfkit"):
            found |= vars(owner)
    for name, member in sorted(found.items()):
        getters = (getattr(member, field, None) for field in ("fget", "func", "__func__"))
        function = inspect.unwrap(next(filter(None, getters), member))
        is_own = inspect.isfunction(function) and function.__module__.startswith("crfkit")
        is_internal = name in INTERNAL and not kind.__module__.startswith("crfkit.nn.bilstm.net")
        if is_own and not name.startswith("_") and not is_internal:
            yield name, function, not callable(getattr(kind, name))


def describe_class(name, kind, homes):
    is_error = issubclass(kind, Exception)
    yield f"`{name}`" if is_error else signature(name, kind)
    is_generated = kind.__doc__ and kind.__doc__.startswith(f"{kind.__name__}(")
    yield "" if is_generated else prose(kind)
    shared, bullets = {}, []
    for member, function, is_property in members(kind):
        if (home := homes.setdefault(function, name)) != name:
            shared.setdefault(home, []).append(f"`{member}`")
        else:
            head = f"`{member}`" if is_property else signature(member, function)
            text = " ".join(prose(getattr(kind, member) if not is_property else function).split())
            bullets.append(f"- {head}: {text}".removesuffix(": "))
    yield "\n".join(bullets)
    for home, names in shared.items():
        yield f"As for [`{home}`](#{home.replace('.', '').lower()}): {', '.join(names)}."


def describe_module(module, homes, seen):
    yield f"## {module.__name__}"
    yield prose(module)
    # The trained model comes first, since the estimators' methods are its own.
    for short in sorted(module.__all__, key=lambda name: name != "Tagger"):
        thing, name = getattr(module, short), f"{module.__name__}.{short}"
        if callable(thing) and thing not in seen:
            seen.add(thing)
            yield f"### {name}"
            if inspect.isclass(thing):
                yield from describe_class(name, thing, homes)
            else:
                yield from (signature(name, thing), prose(thing))


def describe_commands():
    yield "## Commands"
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"### crfkit {name}", inspect.cleandoc(command.help))
        rows = ["| argument | default | meaning |", "| --- | --- | --- |"]
        for option in command.params:
            names = [*option.opts, *option.secondary_opts]
            label = ", ".join(f"`{n if n.startswith('-') else n.upper()}`" for n in names)
            is_shown = isinstance(option.default, str | int | float) and option.default is not False
            meaning = (option.help or "").replace("|", r"\|")
            rows.append(f"| {label} | {option.default if is_shown else ''} | {meaning} |")
        yield "\n".join(rows)


def reference():
    parts, homes, seen = ["# Reference", "`make docs` builds this page from the source."], {}, set()
    for module in map(importlib.import_module, MODULES):
        parts += describe_module(module, homes, seen)
    return "\n\n".join(filter(None, [*parts, *describe_commands()])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
