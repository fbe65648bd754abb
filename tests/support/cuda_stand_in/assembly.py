"""Turns `asm` statements into calls of the functions that give PTX instructions their meanings."""

import re
from dataclasses import dataclass, field

_STRING = r'"(?:[^"\\]|\\.)*"'
_ASM = re.compile(rf'\basm(?:\s+volatile)?\s*\(((?:\s*{_STRING})+)((?:{_STRING}|[^;"])*)\)\s*;')
_WRAPPER = re.compile(r'\(([^()]*)\)(?=\s*\{\s*asm\s+volatile\s*\(\s*"[^"]*wgmma\.mma_async)')
_BINDING = re.compile(r'\s*"([=+]?)&?\w"\s*\((.*)\)\s*', re.DOTALL)
_PLACE = re.compile(r"[A-Za-z_][\w.]*(\[\w+\])*")
_REGISTER_TYPES = {"pred": "bool", "f32": "float", "16": "unsigned short", "32": "unsigned", "64": "Bits"}
_SPECIAL_REGISTERS = {"%%laneid": "(threadIdx.x % 32)", "%%cluster_ctarank": "ptx::cluster_rank()"}

# With one fibre running at a time, these qualifiers change nothing.
_IDLE = re.compile(
    r"\.(sync(?=\.aligned)|aligned|release|acquire|relaxed|tile|L2::\d+B|L2::cache_hint)(?=\.|$)"
)
_TYPES = r"(f32|s32)\.(\w+)\.(\w+)"
_PRODUCT = r"{\1, \2, ptx::Type::\3, ptx::Type::\4, ptx::Type::\5}"
_SCOPE = r"(?:\.cta|\.cluster)?\.shared(?:::cta|::cluster)?\.b64"
# A family of instructions, its function, and the arguments that come before the operands.
_FAMILIES = (
    (rf"mma\.m16n(8)k(\d+)\.row\.col\.{_TYPES}\.\3", "mma", _PRODUCT),
    (rf"wgmma\.mma_async\.m64n(\d+)k(\d+)\.{_TYPES}", "wgmma", _PRODUCT),
    (r"(ld|st)matrix\.m8n8\.x([124])\.shared(?:::cta)?\.b16", r"\1matrix", r"\2, false"),
    (r"(ld|st)matrix\.m8n8\.x([124])\.trans\.shared(?:::cta)?\.b16", r"\1matrix", r"\2, true"),
    (r"cp\.async\.ca\.shared(?:::cta)?\.global", "cp_async", "4"),
    (r"cp\.async\.cg\.shared(?:::cta)?\.global", "cp_async", "16"),
    (rf"mbarrier\.(?:try|test)_wait\.parity{_SCOPE}", "mbarrier_wait_parity", ""),
    (rf"(.*mbarrier\.[\w.]+?){_SCOPE}", r"\1", ""),
    (r"cp\.async\.bulk\.tensor\.3d\.shared::\w+\.global\.mbarrier::complete_tx::bytes.*", "load_box", ""),
    (r"cp\.async\.bulk\.tensor\.3d\.global\.shared::cta\.bulk_group", "store_box", ""),
    (r"mapa\.shared::cluster\.u32", "mapa", ""),
    (r"(mov|selp|setp\.ne)\.[bsuf]\d+", r"\1", ""),
    (r"(?:fence|setmaxnreg|griddepcontrol)\..*", "no_effect", ""),
)


def _split(text: str, separator: str) -> list[str]:
    """At the separators that are outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def _meaning(mnemonic: str) -> tuple[str, list[str]]:
    mnemonic = _IDLE.sub("", mnemonic)
    for pattern, function, arguments in _FAMILIES:
        if found := re.fullmatch(pattern, mnemonic):
            return found.expand(function).replace(".", "_"), [found.expand(arguments)] * bool(arguments)
    return re.sub(r"\W+", "_", mnemonic), []


@dataclass
class _Statement:
    """One `asm`, as it becomes C++."""

    values: list[str]  # of %0, %1 and so on
    writable: set[str]
    lines: list[str] = field(default_factory=list)

    def _declare(self, pattern: str) -> str:
        name = f"ptx_{len(self.lines)}"
        self.lines.append(pattern.replace("@", name, 1))
        return name

    def _scalar(self, operand: str) -> str:
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}", operand):
            return f"__uint_as_float(0x{operand[2:]}u)"
        if re.fullmatch(r"%\d+", operand):
            return self.values[int(operand[1:])]
        spelled = re.sub(r"%(\d+)", lambda found: f"({self.values[int(found[1])]})", operand)
        return f"ptx_{operand}" if operand in self.writable else _SPECIAL_REGISTERS.get(operand, spelled)

    def _arguments(self, operand: str) -> list[str]:
        if operand[0] not in "[{":
            return [self._scalar(operand)]
        parts = _split(operand[1:-1], ",")
        if operand[0] == "[":
            return [argument for part in parts for argument in self._arguments(part)]
        places = [
            value if _PLACE.fullmatch(value) else self._declare(f"const auto @ = {value};")
            for value in map(self._scalar, parts)
        ]
        array = self._declare(f"const void* const @[] = {{&{', &'.join(places)}}};")
        return [f"ptx::List{{{array}, {len(places)}}}"]

    def add(self, instruction: str) -> None:
        if declared := re.fullmatch(r"\.reg\s*\.(pred|f32|[bsu](\d+))\s+(.*)", instruction):
            for name in _split(declared[3], ","):
                self.writable.add(name)
                self.lines.append(f"{_REGISTER_TYPES[declared[2] or declared[1]]} ptx_{name};")
            return
        found = re.fullmatch(r"(?:@(!?)(\w+)\s+)?(\S+)\s*(.*)", instruction, re.DOTALL)
        assert found, instruction
        negation, predicate, mnemonic, rest = found.groups()
        operands = _split(rest, ",") if rest else []
        if mnemonic.startswith("createpolicy"):
            return
        operands = operands[:-1] if ".L2::cache_hint" in mnemonic else operands
        result = operands.pop(0) if operands and operands[0] in {*self.writable, "_"} else "_"
        function, arguments = _meaning(mnemonic)
        arguments += [argument for operand in operands for argument in self._arguments(operand)]
        guard = f"if ({negation}ptx_{predicate}) " if predicate else ""
        assigned = "" if result == "_" else f"{self._scalar(result)} = "
        self.lines.append(f"{guard}{assigned}ptx::{function}({', '.join(arguments)});")


def _as_calls(asm: re.Match[str]) -> str:
    text = "".join(literal[1:-1] for literal in re.findall(_STRING, asm[1]))
    text = re.sub(r"\\[nt]", " ", text).strip()
    bindings = [
        found
        for section in _split(asm[2], ":")
        for binding in _split(section, ",")
        if (found := _BINDING.fullmatch(binding))
    ]
    statement = _Statement([b[2] for b in bindings], {f"%{i}" for i, b in enumerate(bindings) if b[1]})
    for instruction in filter(None, _split(text[1:-1] if text.startswith("{") else text, ";")):
        statement.add(instruction)
    return f"{{ {' '.join(statement.lines)} }}" + "\n" * asm[0].count("\n")


def _by_reference(parameters: re.Match[str]) -> str:
    return re.sub(r"(?<=[(,])\s*(?:const )?unsigned (\w+)(?=[,)])", r" const unsigned& \1", parameters[0])


def translate(source: str) -> str:
    # wgmma reads the registers of A after its wrapper has returned, so it needs the caller's own.
    return _ASM.sub(_as_calls, _WRAPPER.sub(_by_reference, source))
