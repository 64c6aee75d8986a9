"""Translates NVRTC's PTX into C++ for the host's model of a GPU.

The model by itself runs what the host's compiler makes of a kernel. This runs what NVIDIA's makes
of it, with the device's branches of the headers, and with the meaning that the PTX manual gives to
each instruction. Only the assembler and the hardware are then left untried.
"""

import ctypes
import functools
import re
from pathlib import Path

from samebits.primitives.cuda import compiler
from support.cuda import cuda_host

_PRELUDE = Path(__file__).with_suffix(".h").read_text()
_FUNCTION = re.compile(
    r"\.(entry|func)\s+(?:\(([^)]*)\)\s*)?([\w$]+)\s*\(([^)]*)\)([^{;]*)(?:;|\{(.*?)\n\})",
    re.DOTALL,
)
_VARIABLE = re.compile(r"\.(\w+)\s+(?:\.align \d+ )?\.[a-z](\d+)\s+([\w$]+)(?:\[(\d+)\])?")
_SPECIAL = {"%tid.x": "thread", "%ntid.x": "threads", "%ctaid.x": "block", "%nctaid.x": "blocks"}
_TYPE = re.compile(r"pred|[bsuf](8|16|32|64)")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_ORDERS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOAT_CALLS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fma", "neg": "-", "rcp": "1 /"}


def _bits(kind):
    return 8 if kind == "pred" else int(kind[1:])


def _integer(kind):
    return f"{'int' if kind[0] == 's' else 'uint'}{_bits(kind)}_t"


def _word(operand):
    if operand in _SPECIAL:
        return f"word(host::place.{_SPECIAL[operand]})"
    if re.fullmatch(r"0[df]\w+", operand):
        return f"0x{operand[2:]}ull"
    return operand.replace("%", "r_") if operand[0] == "%" else f"word({operand})"


def _value(operand, kind):
    return f"{kind if kind[0] == 'f' else _integer(kind)}({_word(operand)})"


def _list(operand):
    return [x.strip() for x in operand.strip("{}()").split(",") if x.strip()]


def _address(operand, modifiers):
    base, _, offset = operand.strip("[]").partition("+")
    if "shared" in modifiers:
        return f"word(shared) + uint32_t({_word(base)} + {offset or 0})"
    return f"{_word(base)} + {offset or 0}"


def _transfer(is_load, modifiers, kind, registers, place):
    size, registers, address = _bits(kind) // 8, _list(registers), _address(place, modifiers)
    code = ""
    for i, register in enumerate(registers):
        alignment = size if i else size * len(registers)
        cell = f"at<{_integer(kind)}>(p + {i * size}, {alignment})"
        code += f"{_word(register)} = {cell};" if is_load else f"{cell} = {_word(register)};"
    return f"{{ word p = {address}; {code} }}"


def _comparison(order, a, b):
    if order in ("nan", "num"):
        return f"{'!' * (order == 'num')}__builtin_isunordered({a}, {b})"
    test = f"({a} < {b} || {a} > {b})" if order[:2] == "ne" else f"{a} {_ORDERS[order[:2]]} {b}"
    return f"{test} || __builtin_isunordered({a}, {b})" if order[2:] == "u" else test


def _conversion(modifiers, to, source, x):
    if to[0] == "f":
        assert modifiers in (["rn"], []) and to != source
        return f"of_{to}({x})"
    assert modifiers == (["rzi"] if source[0] == "f" else [])
    return f"truncated<{_integer(to)}>({x})" if source[0] == "f" else f"{_integer(to)}({x})"


def _float_result(name, modifiers, kind, x):
    if name == "copysign":
        return f"of_{kind}(copysign({x[1]}, {x[0]}))"
    if name in ("min", "max"):
        return f"of_{kind}({'least' if name == 'min' else 'greatest'}({x[0]}, {x[1]}))"
    if name == "add" and modifiers in (["rm"], ["rp"]):
        return f"of_f64(samebits::add_{'up' if 'rp' in modifiers else 'down'}({x[0]}, {x[1]}))"
    assert modifiers == ([] if name in ("abs", "neg") else ["rn"])
    if name in _OPERATORS:
        return f"of_{kind}({x[0]} {_OPERATORS[name]} {x[1]})"
    return f"of_{kind}({_FLOAT_CALLS[name]}({', '.join(x)}))"


def _integer_result(name, modifiers, kind, x, words):
    bits = _bits(kind)
    match name:
        case "mul" | "mad":
            product = f"(unsigned __int128)({x[0]}) * {x[1]}"
            product = f"{product} >> {bits}" if "hi" in modifiers else product
            return f"word({product}) + {words[2] if name == 'mad' else 0}"
        case "div" | "rem":
            return f"{x[1]} ? word({x[0]} {'/' if name == 'div' else '%'} {x[1]}) : kGarbage"
        case "shl":
            return f"uint32_t({words[1]}) < {bits} ? {words[0]} << uint32_t({words[1]}) : 0"
        case "shr":
            return f"__int128({x[0]}) >> least<uint32_t>({words[1]}, 64)"
        case "min" | "max":
            return f"{'least' if name == 'min' else 'greatest'}({x[0]}, {x[1]})"
        case "neg":
            return f"-{words[0]}"
        case "abs":
            return f"{x[0]} < 0 ? -{words[0]} : {words[0]}"
        case "not":
            return f"{words[0]} ^ {1 if kind == 'pred' else '~word{0}'}"
        case "clz":
            return f"{x[0]} ? __builtin_clzll({x[0]}) - {64 - bits} : {bits}"
        case "popc":
            return f"__builtin_popcountll({x[0]})"
        case "bfi":
            field = f"mask({words[3]} & 255) << {words[2]}"
            return f"({words[1]} & ~({field})) | ({words[0]} << {words[2]} & {field})"
        case "bfe" if kind[0] == "u":
            return f"word({x[0]}) >> {words[1]} & mask({words[2]} & 255)"
        case "prmt" if not modifiers:
            return f"permuted({', '.join(x)})"
    return f"{words[0]} {_OPERATORS[name]} {words[1]}"


def _result(name, modifiers, kinds, operands):
    """The word that an instruction gives, of which only the low bits need be right."""
    kind = kinds[-1]
    words, x = [_word(x) for x in operands], [_value(x, kind) for x in operands]
    match name:
        case "mov" if operands[0][0] == "{":
            parts = _list(operands[0])
            width = _bits(kind) // len(parts)
            return " | ".join(
                f"({_word(x)} & mask({width})) << {i * width}" for i, x in enumerate(parts)
            )
        case "mov":
            return f"{words[0]} & 1" if kind == "pred" else words[0]
        case "cvta":
            shift = "-" if "to" in modifiers else "+"
            return f"{words[0]} {shift} word(shared)" if "shared" in modifiers else words[0]
        case "cvt":
            return _conversion(modifiers, *kinds, x[0])
        case "selp":
            return f"{words[2]} ? {words[0]} : {words[1]}"
        case "setp":
            (order,) = modifiers
            if kind[0] == "f":
                return _comparison(order, *x)
            return f"{x[0]} {_ORDERS.get(order) or {'ne': '!='}[order]} {x[1]}"
        case "vote" if "ballot" in modifiers:
            return f"samebits::vote({words[0]})"
        case "shfl":
            lane, other = "host::place.thread % 32", f"int({words[1]} & 31)"
            source = {"bfly": f"{lane} ^ {other}", "up": f"{lane} - {other}", "idx": other}
            return f"shuffle({words[0]}, {source[modifiers[1]]}, ({source[modifiers[1]]}) >= 0)"
        case "atom":
            cell = f"&at<{_integer(kind)}>({_address(operands[0], modifiers)}, {_bits(kind) // 8})"
            return f"samebits::atomic_{modifiers[-1]}({cell}, {x[1]})"
    if kind[0] == "f":
        return _float_result(name, modifiers, kind, x)
    return _integer_result(name, modifiers, kind, x, words)


def _instruction(text):
    opcode, *rest = text.split(None, 1)
    operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^\s,]+", rest[0]) if rest else []
    name, *modifiers = opcode.split(".")
    kinds = [x for x in modifiers if _TYPE.fullmatch(x)]
    modifiers = [x for x in modifiers if x not in kinds]
    match name:
        case "ret" | "exit":
            return "return;"
        case "trap":
            return "samebits::trap();"
        case "bar":
            return "samebits::sync_block();"
        case "bra":
            return f"goto {operands[0]};"
        case "call":
            (callee,) = (x for x in operands if x[0] != "(")
            return f"{callee}({', '.join(y for x in operands if x != callee for y in _list(x))});"
        case "ld":
            return _transfer(True, modifiers, kinds[0], *operands)
        case "st":
            return _transfer(False, modifiers, kinds[0], operands[1], operands[0])
        case "mma" if "m16n8k4" in modifiers:
            to, a, b, c = (", ".join(map(_word, _list(x))) for x in operands)
            stores = "".join(f"{x} = c[{i}];" for i, x in enumerate(_list(to)))
            return f"{{ word c[] = {{{c}}}; multiply_fragments(c, {a}, {b}); {stores} }}"
        case "mov" if operands[0][0] == "{":
            parts, whole = _list(operands[0]), _word(operands[1])
            width = _bits(kinds[0]) // len(parts)
            kept = [(i, x) for i, x in enumerate(parts) if x != "_"]
            return "".join(f"{_word(x)} = {whole} >> {i * width};" for i, x in kept)
    target = _word(operands[0].partition("|")[0])
    return f"{target} = {_result(name, modifiers, kinds, operands[1:])};"


def _size(variable):
    return int(variable[2]) // 8 * int(variable[4] or 1)


def _statement(text, used):
    if text.startswith(".reg"):
        stem, _, count = text.split()[-1].rstrip(">").partition("<")
        names = [f"{stem}{i}" for i in range(int(count))] if count else [stem]
        return "".join(f"word {_word(x)} = kGarbage;" for x in names if x in used)
    if variable := _VARIABLE.match(text):
        space, name = variable[1], variable[3]
        array = f"alignas(16) char {name}[{_size(variable)}];"
        return {"shared": "", "param": array}.get(
            space, f"{array} memset({name}, 0xa5, sizeof {name});"
        )
    if text.startswith(".pragma"):
        return ""
    if guarded := re.match(r"@(!?)(\S+)\s+(.*)", text, re.DOTALL):
        return f"if ({guarded[1]}{_word(guarded[2])}) {{ {_instruction(guarded[3])} }}"
    return _instruction(text)


def _body(text):
    used = set(re.findall(r"%\w+", text))
    pieces = re.findall(r"\s*([{}]|[\w$]+:|[^;]+;)", text)
    return "\n".join(
        _statement(x[:-1].strip(), used) if x[-1] == ";" else x + ";" * (x[-1] == ":")
        for x in pieces
    )


def translated(ptx):
    ptx = re.sub("//.*", "", ptx)
    lines, offset = [_PRELUDE], 0
    for match in re.finditer(rf"\.(?=global|const|shared){_VARIABLE.pattern[2:]}([^;]*);", ptx):
        if match[1] == "shared":
            lines.append(f"constexpr word {match[3]} = {offset};")
            offset += -(-_size(match) // 16) * 16
        else:
            values = re.sub("0[df](?=[0-9A-F]{8})", "0x", match[5]).strip(" ={}")
            cells = f"uint{match[2]}_t {match[3]}[{match[4] or 1}]"
            lines.append(f"alignas(16) static {cells} = {{{values}}};")
    lines.append(f"static_assert({offset} <= sizeof shared);")
    for kind, result, name, parameters, limits, body in _FUNCTION.findall(ptx):
        variables = list(_VARIABLE.finditer(f"{result} {parameters}"))
        if kind == "entry":
            threads = re.search(r"maxntid (\d+)", limits)[1]
            lines.append(f"struct {name}_job {{ word words[{_size(variables[0])} / 8]; }};")
            head = f"SB_KERNEL_OF({threads}, 1, {name}, {name}_job, job)"
            lines.append(f"{head} {{ const void* {variables[0][3]} = &job;\n{_body(body)} }}")
        else:
            head = f"static void {name}({', '.join(f'char* {x[3]}' for x in variables)})"
            lines.append(f"{head} {{\n{_body(body)} }}" if body else f"{head};")
    return "\n".join(lines)


@functools.cache
def _translation(source):
    return translated(compiler.compile_for(source, "compute_90").rstrip(b"\0").decode())


class PtxDriver(cuda_host.HostDriver):
    """Its modules are built without optimisation, which would take longer than the runs."""

    def kernel(self, source, name, device):
        library = ctypes.CDLL(cuda_host.build(_translation(source), "-O0", "-w", "-Wno-narrowing"))
        address = ctypes.addressof(ctypes.c_char.in_dll(library, name))

        def launch(blocks, threads, parameters):
            self.launches.append(name)
            job = address, blocks, threads, parameters, len(parameters), len(self.launches) % 2
            if cause := self._launch(*job):
                raise RuntimeError(f"{name}: {cause.decode()}")

        return launch
