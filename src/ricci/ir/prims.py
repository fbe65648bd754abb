"""The primitive operations of both IRs."""

from enum import StrEnum, auto


class Prim(StrEnum):
    __hash__ = str.__hash__  # Enum's own is written in Python, and every node is hashed.

    CONST = auto()

    # Symbols. The attribute is a `Symbol`.
    SIZE = auto()  # a size or stride that is known at the call
    SCALAR = auto()  # a number that the caller passes
    AXIS = auto()
    VALUE = auto()  # bound once: a loop counter, a let, or the result of a fold
    REGISTER = auto()  # assigned many times
    LANE = auto()  # the vector 0, 1, 2, ...; whatever depends on it is a vector too
    THREAD = auto()
    BLOCK = auto()

    # Memory.
    READ = auto()  # (*indices), of a `Tensor`
    LOAD = auto()  # (offset, mask), of a `Buffer`; zero where the mask fails
    LOAD_RUN = auto()  # the same, for consecutive elements from one scalar offset
    ADDRESS = auto()  # (offset), of a `Buffer`, for intrinsics
    CHECK = auto()  # (value, ok): the value, raising the `Fault` if it is needed and not ok

    # Exact integers, in the normal form of `index`.
    POLY = auto()  # (*monomials), with (coefficients, constant)
    PRODUCT = auto()
    NEGATIVE = auto()  # poly < 0

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # of floats; in legalised kernels also of integers, truncating
    REM = auto()  # takes the sign of the dividend
    FLOORDIV = auto()
    MOD = auto()  # takes the sign of the divisor
    FMA = auto()
    NEG = auto()
    ABS = auto()
    MAX = auto()  # passes NaN on
    MIN = auto()
    QUICK_MAX = auto()  # of floats; passes on a NaN in its second operand, but perhaps not in its first
    QUICK_MIN = auto()
    NUMBER_MAX = auto()  # of floats that are known not to be NaN
    NUMBER_MIN = auto()
    SHL = auto()
    SHR = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_NOT = auto()

    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    AND = auto()  # needs its second operand only if the first holds
    OR = auto()
    NOT = auto()
    WHERE = auto()  # needs only the side that it chooses

    CAST = auto()
    BITCAST = auto()
    NARROW_PAIR = auto()  # two float32 rounded to the attribute's type, in one word, the first below

    EXP = auto()
    EXP2 = auto()
    QUICK_EXP2 = auto()  # within 2 ulp, but subnormal results are zero
    EXPM1 = auto()
    LOG = auto()
    LOG2 = auto()
    LOG1P = auto()
    SQRT = auto()
    RSQRT = auto()
    QUICK_RECIPROCAL = auto()  # within 1 ulp, but subnormal numbers count as zero
    POW = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    TANH = auto()
    ERF = auto()
    ATAN2 = auto()
    FLOOR = auto()
    CEIL = auto()
    RINT = auto()
    AMEND = auto()  # (estimate, x, is_doubtful): where in doubt, the attribute's function of x instead
    # (seed, position): word `position % 4` for the counter `position // 4`, then the attribute's two words.
    PHILOX = auto()

    # Across lanes and threads.
    PACK = auto()  # (*scalars)
    SPLAT = auto()
    EXTRACT = auto()  # the attribute is the lane
    ANY = auto()
    SHUFFLE = auto()  # (a, b); the attribute lists lanes of the two, numbered one after the other
    MULTIPLY_PAIRS = auto()  # of even lanes, in full: the odd lanes get the high halves
    WIDE_DIVIDE = auto()  # of 64-bit numbers as pairs of words; gives the quotient's, then the remainder's
    SWAP_THREADS = auto()  # within a subgroup, thread i takes from thread i ^ attribute
    UNIFORM = auto()  # a value that a subgroup's threads agree on, in a form that lets the compiler know
    OPAQUE = auto()  # its operand, in a form that the compiler cannot see through


SYMBOLS = frozenset(
    {Prim.SIZE, Prim.SCALAR, Prim.AXIS, Prim.VALUE, Prim.REGISTER, Prim.LANE, Prim.THREAD, Prim.BLOCK}
)
COMPARISONS = frozenset({Prim.LT, Prim.LE, Prim.EQ, Prim.NE})
# The functions of a C maths library. They cost tens of instructions each.
TRANSCENDENTALS = frozenset(
    Prim(name)
    for name in [
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log1p",
        "pow",
        "sin",
        "cos",
        "tan",
        "tanh",
        "erf",
        "atan2",
    ]
)
