"""Prints a package's C header: the fixed interface under its name, and a function with its signature."""

from collections import Counter
from collections.abc import Sequence

from ricci.aot.printing.c_text import c_name, commented, fixed_file
from ricci.aot.routine import Parameter, Routine

_HEADER = """\
/* The package `{name}`, compiled by Ricci for {targets}.

{parameters}
*/
#ifndef RICCI_PACKAGE_{name}_H
#define RICCI_PACKAGE_{name}_H

{interface}
#ifdef __cplusplus
extern "C" {{
#endif

{functions}
/* `call`, with the arguments one by one. */
static inline int {prefix}run(ricci_instance* instance,
{declared}    const ricci_context* context, ricci_error* error) {{
  ricci_tensor arguments[{room}];
{filled}  return {prefix}call(instance, arguments, {count}, context, error);
}}

#ifdef __cplusplus
}}
#endif
#endif
"""
_MOST_HELD_SHOWN = 20


def prefix(name: str) -> str:
    return f"ricci_{name}_"


def header_file(name: str) -> str:
    return f"ricci_{name}.h"


def header(name: str, routines: Sequence[Routine]) -> str:
    general = routines[-1]
    arguments, variables = general.arguments, _variables(general.arguments)
    return _HEADER.format(
        name=name,
        prefix=prefix(name),
        targets=", ".join(dict.fromkeys(routine.target for routine in routines)),
        parameters="\n".join(_table(general)),
        interface=fixed_file("interface.h"),
        functions=fixed_file("functions.h").replace("ricci_NAME_", prefix(name)),
        declared="".join(f"    {_type(p)} {variable},\n" for p, variable in zip(arguments, variables)),
        room=max(1, len(arguments)),
        filled="".join(
            f"  arguments[{number}] = {_as_tensor(p, variable)};\n"
            for number, (p, variable) in enumerate(zip(arguments, variables))
        ),
        count=len(arguments),
    )


def _table(routine: Routine) -> list[str]:
    shown, hidden = routine.arguments + routine.held[:_MOST_HELD_SHOWN], routine.held[_MOST_HELD_SHOWN:]
    width = max((len(parameter.name) for parameter in shown), default=0)
    lines = [commented(f"   {p.role:<8}{p.name:<{width}}  {_shown(p)}") for p in shown]
    return lines + [f"   and {len(hidden)} more that an instance holds"] * bool(hidden)


def _shown(parameter: Parameter) -> str:
    is_fixed = parameter.value is not None and parameter.value.is_const
    return parameter.declaration + f", fixed at {parameter.value}" * is_fixed


def _variables(arguments: Sequence[Parameter]) -> list[str]:
    """The underscore keeps them apart from keywords and macros."""
    names = [c_name(parameter.name) for parameter in arguments]
    is_ambiguous = max(Counter(names).values(), default=0) > 1
    return [f"{name}_{number}_" if is_ambiguous else f"{name}_" for number, name in enumerate(names)]


def _type(parameter: Parameter) -> str:
    if not parameter.is_number:
        return "const ricci_tensor*"
    return "double" if parameter.dtype.is_float else "int64_t"


def _as_tensor(parameter: Parameter, variable: str) -> str:
    if not parameter.is_number:
        return f"ricci_copy_of({variable})"
    return f"ricci_number(&{variable}, {'RICCI_FLOAT64' if parameter.dtype.is_float else 'RICCI_INT64'})"
