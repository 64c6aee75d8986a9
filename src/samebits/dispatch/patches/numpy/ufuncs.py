"""The ufuncs whose loops are ours."""

from samebits.dispatch.patches.numpy.rows import CORE, VERSION, Loops, NativeCall
from samebits.dispatch.patches.table import add

_REAL, _COMPLEX = "efd", "FD"
_LIBRARY = "Its last bit depends on the C library and the processor."
_FUSED = "Whether its products and sums are fused depends on the processor."
_ZEROS = "Which of two zeros it gives depends on the processor."
_BLAS = "BLAS adds in an order that depends on the processor and the threads."

_FUNCTIONS = """exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh arctan2 hypot cbrt logaddexp logaddexp2"""


def _replace(ufunc: str, kernel: str, dtypes: str, reason: str) -> None:
    add(Loops(f"{CORE}:{ufunc}", reason, kernel, dtypes))


for _name in _FUNCTIONS.split():
    _replace(_name, _name.replace("arc", "a"), _REAL, _LIBRARY)
_replace("exp", "exp", _REAL + _COMPLEX, _LIBRARY)
_replace("power", "pow", _REAL, _LIBRARY)
_replace("float_power", "pow", "d", _LIBRARY)
for _name in "multiply", "square", "divide", "reciprocal", "absolute":
    _replace(_name, _name, _COMPLEX, _FUSED)
for _name in "maximum", "minimum", "fmax", "fmin":
    _replace(_name, _name, "fd", _ZEROS)

_replace("matmul", "nk,km,nm", _REAL + _COMPLEX, _BLAS)
if VERSION >= (2, 0):
    _replace("vecdot", "*k,k,", _REAL + _COMPLEX, _BLAS)
if VERSION >= (2, 2):
    _replace("matvec", "nk,k,n", _REAL + _COMPLEX, _BLAS)
    _replace("vecmat", "*k,km,m", _REAL + _COMPLEX, _BLAS)

for _name in "reduce", "accumulate", "reduceat", "outer", "at":
    add(NativeCall(f"numpy:ufunc.{_name}", "It calls loops without calling the ufunc."))
