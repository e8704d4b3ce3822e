"""Writes reference.md from the docstrings: python docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import jaxcell

PAGE = Path(__file__).with_name("reference.md")
MODULES = ("peaks", "nets", "metrics", "phantoms")


def _signature(function: object) -> str:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def _prose(documented: object) -> str:
    parts = []
    for paragraph in inspect.cleandoc(documented.__doc__ or "").split("\n\n"):
        if paragraph.startswith("Args:"):
            paragraph = re.sub(r"\n {8}", " ", paragraph.removeprefix("Args:\n"))
            paragraph = re.sub(r"^ +(\S+):", r"- `\1`:", paragraph, flags=re.M)
        elif paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        parts.append(
            paragraph.replace(":\n    ", ": ") if paragraph.startswith("Returns") else paragraph
        )
    return "\n\n".join(parts)


def _entry(name: str, public: object) -> str:
    if not inspect.isclass(public):
        return f"### `{name}`\n\n`{name}{_signature(public)}`\n\n{_prose(public)}"
    members = [
        f"- `{own}{'' if isinstance(member, property) else _signature(member)}`: "
        + " ".join(_prose(member).split("\n\n")[0].split())
        for own, member in vars(public).items()
        if own[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
        if member.__doc__
    ]
    return f"### `{name}`\n\n{_prose(public)}\n\n" + "\n".join(members)


def reference() -> str:
    parts = ["# Reference\n\nMade from the docstrings by `docs/make_reference.py`."]
    for module in jaxcell, *(getattr(jaxcell, name) for name in MODULES):
        parts.append(f"## `{module.__name__}`")
        for name in dir(module):
            public = getattr(module, name)
            if name[0] != "_" and getattr(public, "__module__", "").startswith("jaxcell"):
                parts.append(_entry(name, public).strip())
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
