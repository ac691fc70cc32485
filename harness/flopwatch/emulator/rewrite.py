"""Rewrites __shared__, <<< >>> and inline assembly in preprocessed HIP as C++. Line numbers are kept."""

import itertools
import json
import re
from collections.abc import Iterator

# LDS arrays lie apart from all other variables and, as machine/lds.h expects, 512 KiB from each other.
_PLACEMENT = '__attribute__((section(".lbss"), aligned(1 << 19)))'
_MARKER = re.compile(r'^# \d+ ".*"( [ \d]+)?$', re.MULTILINE)
_STRING = r'"(?:\\.|[^"\\\n])*"'
_LITERAL = re.compile(rf"""{_STRING}|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'|^#.*""", re.MULTILINE)
_TOKEN = re.compile(r"\b__shared__\b|<<<|\b(?:asm|__asm|__asm__)\b[\s\w]*\(")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_WAIT = re.compile(r"(vm|lgkm|exp)cnt\((\d+|%\d)\)")
_HINTS = ("s_nop", "s_setprio", "s_sleep")

Edit = tuple[int, int, str]


def rewrite(source: str) -> str:
    masked, numbers = _mask(source), itertools.count()
    pieces, done = [], 0
    for token in _TOKEN.finditer(masked):
        if token.start() < done:
            continue
        if token[0] == "__shared__":
            start, end, text = _shared(source, masked, token.start(), numbers)
        elif token[0] == "<<<":
            start, end, text = _launch(source, masked, token.start())
        else:
            start, end, text = _assembly(source, masked, token.start(), token.end() - 1)
        pieces += [source[done:start], text, "\n" * max(0, source.count("\n", start, end) - text.count("\n"))]
        done = end
    return "".join([*pieces, source[done:]])


def _mask(source: str) -> str:
    """The source with its literals, directives and system headers blanked, so that searches skip them."""
    markers = list(_MARKER.finditer(source))
    starts = [0, *(marker.start() for marker in markers), len(source)]
    system = [False, *("3" in (marker[1] or "").split() for marker in markers)]
    return "".join(
        " " * (end - start) if skipped else _LITERAL.sub(lambda found: " " * len(found[0]), source[start:end])
        for (start, end), skipped in zip(itertools.pairwise(starts), system, strict=True)
    )


def _matching_bracket(masked: str, at: int) -> int:
    """The index of the bracket that pairs with the one at `at`, in either direction."""
    own = masked[at]
    forwards = own in _CLOSERS
    other = _CLOSERS[own] if forwards else next(o for o, c in _CLOSERS.items() if c == own)
    depth = 0
    for place in range(at, len(masked)) if forwards else range(at, -1, -1):
        depth += (masked[place] == own) - (masked[place] == other)
        if depth == 0:
            return place
    return at


def _outside_brackets(masked: str, start: int, end: int, brackets: str) -> Iterator[int]:
    while start < end:
        if masked[start] in brackets:
            start = _matching_bracket(masked, start)
        else:
            yield start
        start += 1


def _split(masked: str, start: int, end: int, separator: str, brackets: str = "([{") -> list[slice]:
    cuts = [at for at in _outside_brackets(masked, start, end, brackets) if masked[at] == separator]
    return [slice(a + 1, b) for a, b in itertools.pairwise([start - 1, *cuts, end])]


def _shared(source: str, masked: str, at: int, numbers: Iterator[int]) -> Edit:
    start = max(masked.rfind(mark, 0, at) for mark in ";{}") + 1
    start = at - len(masked[start:at].lstrip())
    end = next((i for i in _outside_brackets(masked, at, len(masked), "([{") if masked[i] == ";"), at + 10)
    names = []
    for part in _split(masked, at, end, ",", "([{<"):
        outside = {*_outside_brackets(masked, part.start, part.stop, "([{<")}
        words = re.findall(
            r"\w+", "".join(masked[i] if i in outside else " " for i in range(part.start, part.stop))
        )
        names += [word for word in words if word not in ("__attribute__", "alignas")][-1:]
    declaration = re.sub(r"\b(__shared__|static|extern)\b", "", source[start:end])
    # Attributes must come first, and the alignment given below makes them needless.
    declaration = re.sub(r"\balignas\s*\((?:[^()]|\([^()]*\))*\)", "", declaration)
    if re.search(r"\bextern\b", masked[start:end]):
        alias = f"emu_lds_{next(numbers)}"
        typedef = re.sub(rf"\b{names[0]}\b", alias, declaration)
        return start, end, f"typedef {typedef}; static {alias}& {names[0]} = *({alias}*)emu_dynamic_lds()"
    declared = "".join(
        f'; static const bool emu_lds_{next(numbers)} = emu_declare_lds(&{name}, sizeof {name}, "{name}")'
        for name in names
    )
    return start, end, f"static {_PLACEMENT} {declaration}{declared}"


def _launch(source: str, masked: str, at: int) -> Edit:
    """Rewrites `kernel<<<configuration>>>` as a callable that takes the same arguments."""
    start, close = at, re.compile(r">>>\s*\(").search(masked, at)
    if close is None:
        return at, at + 3, "<<<"
    while True:
        start = len(masked[:start].rstrip())
        if masked[start - 1] == ")":
            start = _matching_bracket(masked, start - 1)
            break
        if masked[start - 1] == ">":
            start = len(masked[: _matching_bracket(masked, start - 1)].rstrip())
        while masked[start - 1].isalnum() or masked[start - 1] == "_":
            start -= 1
        if masked[start - 2 : start] != "::":
            break
        start -= 2
        if not (masked[start - 1].isalnum() or masked[start - 1] in "_>"):
            break
    call = f"[&](auto&... emu_arguments) {{ {source[start:at]}(emu_arguments...); }}"
    return start, close.start() + 3, f"::emu::Launch({source[at + 3 : close.start()]}).of({call})"


def _assembly(source: str, masked: str, start: int, opening: int) -> Edit:
    """Rewrites waits, barriers and scheduling hints as calls. Running other assembly is `unsupported`."""
    end = _matching_bracket(masked, opening)
    template, *lists = _split(masked, opening + 1, end, ":")
    operands = [
        source[part.start + masked[part].index("(") : part.stop]
        for section in lists[:2]
        for part in _split(masked, section.start, section.stop, ",")
        if "(" in masked[part]
    ]
    text = "".join(literal[1:-1] for literal in re.findall(_STRING, _MARKER.sub("", source[template])))
    lines = (line.partition(";")[0].replace("\\t", " ").strip() for line in text.split("\\n"))
    return (
        start,
        end + 1,
        f"(void)({', '.join([*(_instruction(line, operands) for line in lines if line), '0'])})",
    )


def _instruction(line: str, operands: list[str]) -> str:
    name, _, rest = line.partition(" ")
    if name == "s_barrier":
        return "emu_barrier()"
    if name in _HINTS:
        return "0"
    if name == "s_waitcnt" and rest.strip() == "0":
        return "emu_wait(0, 0)"
    if name == "s_waitcnt" and not _WAIT.sub("", rest).strip(" &,"):
        given = {f"%{number}": operand for number, operand in enumerate(operands)}
        counts = {counter: given.get(count, count) for counter, count in _WAIT.findall(rest)}
        return f"emu_wait({counts.get('vm', '::emu::kAnyVm')}, {counts.get('lgkm', '::emu::kAnyLgkm')})"
    return f"emu_refuse({json.dumps(f'the inline assembly {name}')})"
