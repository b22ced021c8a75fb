"""What the text of a compiled XLA program says about its instructions."""

import re
from dataclasses import dataclass
from functools import cached_property

from ...model.profiles import LAYER
from ..framework import Frame, Stack

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\((.*?)\)(.*)")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")
_FRAME = r"stack_frame_id=(\d+)"
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
LAYER_SCOPE = re.compile(r"layer\[(.*?)\]")
FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")
CONTROL = ("while", "conditional", "call")  # their time is that of the instructions inside


@dataclass(frozen=True)
class Instruction:
    name: str
    result: str  # its type
    opcode: str
    operands: tuple[str, ...]
    attributes: str

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class Program:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, list[Instruction]] = {}
        self.entry, section = "", ""
        self._tables: dict[str, dict[int, str]] = {name: {} for name in _TABLES}
        for line in text.splitlines():
            if line in _TABLES:
                section = line
            elif line[:1].isdigit() and section in _TABLES:
                number, _, rest = line.partition(" ")
                self._tables[section][int(number)] = rest
            elif header := re.match(r"(ENTRY )?%(\S+) ", line):
                self.computations[section := header[2]] = []
                self.entry = section if header[1] else self.entry
            elif found := _INSTRUCTION.match(line):
                name, result, opcode, operands, attributes = found.groups()
                self.computations[section].append(
                    Instruction(
                        name, result, opcode, tuple(re.findall(r"%([\w.-]+)", operands)), attributes
                    )
                )

    @cached_property
    def instructions(self) -> dict[str, Instruction]:
        return {each.name: each for own in self.computations.values() for each in own}

    def parts(self, instruction: Instruction) -> list[Instruction]:
        """What was fused into it, or else itself."""
        fused = self.computations.get(instruction.attribute(r"calls=%([\w.-]+)"), [])
        inner = [each for part in fused if part.opcode not in FREE for each in self.parts(part)]
        return inner or [instruction]

    def describe(self, instruction: Instruction) -> tuple[str, str, str, tuple[Stack, ...]]:
        """Its name, the shapes and dtypes of its operands, and the stacks that it came from."""
        parts = self.parts(instruction)
        names = dict.fromkeys(
            part.attribute(r'custom_call_target="([^"]+)"') or part.opcode for part in parts
        )
        shown = [name for name in names if name not in ("broadcast", "convert")] or list(names)
        name = ", ".join([*shown[:4], "..."] if len(shown) > 4 else shown)
        name = f"fused {name}" if shown[1:] else name
        scopes = self._scopes(instruction)
        if "transpose(" in "".join(scopes[:1]):
            name += " in backward"
        operands = [self.instructions[n].result for n in instruction.operands]
        arrays = [(t, s) for each in operands for t, s in _ARRAY.findall(each) if s]
        arrays = arrays[:3] or _ARRAY.findall(instruction.result)[:1]
        shapes = (str(tuple(int(n) for n in shape.split(",") if n)) for _, shape in arrays)
        frames = dict.fromkeys(part.attribute(_FRAME) for part in [instruction, *parts])
        if "" in frames:  # XLA forgets the origin of what it rewrites, but not of what uses that
            frames[self._frame_of_user(instruction)] = None
        stacks = tuple(self._stack(int(frame)) for frame in frames if frame)
        layers = (path for scope in scopes for path in LAYER_SCOPE.findall(scope)[-1:])
        stacks += tuple((Frame(LAYER, 0, f".{path}"),) for path in dict.fromkeys(layers))
        return name, " x ".join(shapes), ", ".join(dtype for dtype, _ in arrays), stacks

    def _scopes(self, instruction: Instruction) -> list[str]:
        """JAX's names for what it was made of. A product or a convolution stands for a whole
        fusion, and what XLA has added belongs to the next instruction that has a name."""
        parts = self.parts(instruction)
        heavy = [each for each in parts if each.opcode in ("dot", "convolution")]
        for own in (heavy, [instruction, *parts]):
            if found := [
                name for each in own if (name := each.attribute(r'op_name="([^"]*/[^"]*)"'))
            ]:
                return found
        user = self._users.get(instruction.name)
        return self._scopes(user) if user else []

    @cached_property
    def _users(self) -> dict[str, Instruction]:
        """The first instruction that takes each result."""
        return {
            name: each for each in reversed(self.instructions.values()) for name in each.operands
        }

    def _frame_of_user(self, instruction: Instruction) -> str:
        while user := self._users.get(instruction.name):
            if found := [f for part in [*self.parts(user), user] if (f := part.attribute(_FRAME))]:
                return found[0]
            instruction = user
        return ""

    def _stack(self, frame: int) -> Stack:
        files, functions, locations, frames = self._tables.values()
        found = []
        while frame in frames:
            location, parent = map(int, re.findall(r"\d+", frames[frame])[:2])
            file, function, line = map(int, re.findall(r"\d+", locations[location])[:3])
            name = files[file][1:-1].encode().decode("unicode_escape").encode("latin-1").decode()
            found.append(Frame(name, line, functions[function][1:-1]))
            frame = min(parent, frame) - 1  # the text gives each parent's number plus one
        return tuple(found)
