"""Prints the polynomials of `coefficients.rs`. Needs mpmath: python fit.py > coefficients.rs && cargo fmt"""

import struct
from collections.abc import Callable
from typing import Any

import mpmath as mp

Real = Any  # mpmath has no types
Curve = Callable[[Real], Real]

mp.mp.dps = 70
POINTS, ROUNDS = 120, 12


def fit(target: Curve, weight: Curve, low: Real, high: Real, terms: int, rounded: Curve) -> tuple[list[float], Real]:
    """Nearly minimizes the largest weighted error, by Lawson's reweighted least squares."""
    xs = [low + (high - low) * (1 - mp.cospi((i + mp.mpf(0.5)) / POINTS)) / 2 for i in range(POINTS)]
    columns = [[weight(x) * x**k for x in xs] for k in range(terms)]
    wanted = [weight(x) * target(x) for x in xs]
    rows = list(zip(*columns, strict=True))
    emphasis = [mp.mpf(1)] * POINTS

    def solve(first: int) -> list[Real]:
        scaled = [[e * v for e, v in zip(emphasis, column, strict=True)] for column in columns[first:]]
        normal = mp.matrix([[mp.fdot(a, b) for b in columns[first:]] for a in scaled])
        return list(mp.lu_solve(normal, [mp.fdot(a, wanted) for a in scaled]))

    for _ in range(ROUNDS):
        solution = solve(0)
        emphasis = [e * abs(mp.fdot(row, solution) - y) for e, row, y in zip(emphasis, rows, wanted, strict=True)]
        emphasis = [e / max(emphasis) for e in emphasis]
    # Rounding one coefficient at a time lets the later ones make up for it.
    result = []
    for k in range(terms):
        result.append(rounded(solve(k)[0]))
        wanted = [y - result[k] * v for y, v in zip(wanted, columns[k], strict=True)]
    return result, max(map(abs, wanted))


def single(x: Real) -> Real:
    return struct.unpack("f", struct.pack("f", float(x)))[0]


def table(name: str, meaning: str, target: Curve, weight: Curve, low: Real, high: Real, terms: tuple[int, ...]) -> None:
    """`terms` has the length for F32, and then that for F64 if there is one."""
    fits = [fit(target, weight, mp.mpf(low), mp.mpf(high), n, r) for n, r in zip(terms, (single, float), strict=False)]
    print(f"\n/// {meaning} Error: {' and '.join(f'{float(error):.0e}' for _, error in fits)}.")
    if len(fits) == 1:
        print(f"pub const {name}: &[f64] = &{fits[0][0]};")
    else:
        print(f"pub const {name}: [&[f64]; 2] = [&{fits[0][0]}, &{fits[1][0]}];")


def odd_part(f: Curve, z: Real) -> Real:
    return f(mp.sqrt(z)) / mp.sqrt(z)


print("//! Polynomials, lowest power first, as `fit.py` prints them. A pair is for `F32` and for `F64`.")
HALF = mp.log(2) / 2 + 0.0001
table(
    "EXPM1",
    "`(e^r - 1 - r) / r^2` for `|r| <= ln(2) / 2`.",
    lambda r: (mp.expm1(r) - r) / r**2,
    lambda r: abs(r**2 / mp.expm1(r)),
    -HALF,
    HALF,
    (5, 11),
)
table(
    "SHORT_EXP",
    "`(e^r - 1) / r` for `|r| <= ln(2) / 2`, in `F32`.",
    lambda r: mp.expm1(r) / r,
    lambda r: abs(r) / mp.exp(r),
    -HALF,
    HALF,
    (5,),
)
table(
    "SHORT_EXP2",
    "`(2^r - 1) / r` for `|r| <= 1 / 2`, in `F32`.",
    lambda r: (2**r - 1) / r,
    lambda r: abs(r) / 2**r,
    -0.5,
    0.5,
    (5,),
)
table(
    "NORMAL_TAIL",
    "`(log2(P(X > a)) + 1) / a` for a standard normal `X`, in `F32`, weighted by that probability.",
    lambda a: (mp.log(mp.ncdf(-a), 2) + 1) / a,
    lambda a: a * mp.ncdf(-a) * mp.log(2),
    0,
    6,
    (7,),
)
table(
    "ERF", "`erf(x) / x - 1` in `x^2`, for `|x| <= 1`.", lambda z: odd_part(mp.erf, z) - 1, lambda z: 1, 0, 1, (7, 13)
)
table(
    "LOG_ERFC",
    "`ln(erfc(1 + t))` for `0 <= t <= 5`, weighted by `erfc`.",
    lambda t: mp.log(mp.erfc(1 + t)),
    lambda t: mp.erfc(1 + t) + 1e-12,
    0,
    5,
    (7, 18),
)
table(
    "ATAN",
    "`(atan(x) / x - 1) / x^2` in `x^2`, for `|x| <= 1`.",
    lambda z: (odd_part(mp.atan, z) - 1) / z,
    lambda z: z,
    0,
    1,
    (8, 20),
)
