"""Flags that several commands share, and the flags that the methods' configs define."""

import ast
import dataclasses
import functools
import inspect
import itertools
import operator
import typing
from collections.abc import Iterable
from typing import Annotated, Any

import tyro

from sst_jax.methods import METHODS

Run = Annotated[str, tyro.conf.arg(metavar="RUN")]
Source = Annotated[str | None, tyro.conf.arg(name="from", metavar="STYLE")]


@functools.cache
def _read_field_docstrings(section: type) -> dict[str, str]:
    """Return the docstring of each field that the class `section` itself declares."""
    (definition,) = ast.parse(inspect.getsource(section)).body
    docstrings = {}
    for statements in itertools.pairwise(typing.cast(ast.ClassDef, definition).body):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                docstrings[name] = " ".join(docstring.split())
    return docstrings


def _describe_setting(name: str, sections: dict[str, type]) -> str:
    """Return the help for a setting: each distinct docstring, after the methods that have it."""
    methods_by_text: dict[str, list[str]] = {}
    for method, section in sections.items():
        owner = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
        methods_by_text.setdefault(_read_field_docstrings(owner).get(name, ""), []).append(method)
    return " ".join(f"({', '.join(methods)}) {text}" for text, methods in methods_by_text.items())


def make_setting_flags(method_names: Iterable[str]) -> Any:
    """Return a tyro annotation with an optional flag for each `transfer` setting of the methods."""
    sections = {m: typing.get_type_hints(METHODS[m].config_class)["transfer"] for m in method_names}
    types = {method: typing.get_type_hints(section) for method, section in sections.items()}
    fields = []
    for name in dict.fromkeys(
        n for section in sections.values() for n in section.__struct_fields__
    ):
        owners = {method: sections[method] for method in sections if name in types[method]}
        union = functools.reduce(operator.or_, (types[method][name] for method in owners))
        flag = tyro.conf.arg(help=_describe_setting(name, owners), help_behavior_hint="")
        fields.append((name, Annotated[union | None, flag], None))
    namespace = {"__doc__": "Each defaults to the run's own value. A method accepts only its own."}
    flags = dataclasses.make_dataclass("SettingFlags", fields, namespace=namespace, frozen=True)
    return Annotated[flags, tyro.conf.OmitArgPrefixes]


def get_given_settings(flags: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(flags).items() if value is not None}
