// The functions that formulas call. A shader takes only those that it names.
//
// A GPU's compiler may reorder float arithmetic and assume that nothing is NaN, and its own `log`,
// `sin` and `pow` may be off by far more than a last place. So these test bits, and rely on no
// particular rounding. A 64-bit integer is a vec2<u32>, low half first.

fn float(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn nan() -> f32 { return float(0x7fc00000u); }

fn infinity() -> f32 { return float(0x7f800000u); }

fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }

fn are_ordered(x: f32, y: f32) -> bool { return !(is_nan(x) | is_nan(y)); }

fn with_sign(x: f32, signed: f32) -> f32 {
    return float(magnitude_bits(x) | (bitcast<u32>(signed) & 0x80000000u));
}

fn least(x: f32, y: f32) -> f32 { return select(nan(), min(x, y), are_ordered(x, y)); }

fn greatest(x: f32, y: f32) -> f32 { return select(nan(), max(x, y), are_ordered(x, y)); }

// Division need not round correctly, but a whole quotient of whole numbers must survive a floor.
fn divide(x: f32, y: f32) -> f32 {
    let near = x / y;
    let whole = round(near);
    return select(near, whole, (x == trunc(x)) & (y == trunc(y)) & (whole * y == x));
}

// Of numbers that are not negative.
fn quotient(x: i32, y: i32) -> i32 { return i32(u32(x) / u32(y)); }

fn exponential(x: f32) -> f32 {
    return select(select(exp(max(x, -104.0)), infinity(), x > 88.72284), x, is_nan(x));
}

fn expm1(x: f32) -> f32 {
    let near_zero = x + x * x * expm1_series(x);
    return select(exponential(x) - 1.0, near_zero, abs(x) < 0.3465);
}

// ln((1 + s) / (1 - s)), for |s| < 0.18.
fn twice_atanh(s: f32) -> f32 {
    let t = s * s;
    return s * (2.0 + t * (2.0 / 3.0 + t * (2.0 / 5.0 + t * (2.0 / 7.0 + t * (2.0 / 9.0)))));
}

fn logarithm(x: f32) -> f32 {
    let is_denormal = magnitude_bits(x) < 0x800000u;
    let bits = bitcast<i32>(select(x, f32(magnitude_bits(x)), is_denormal));
    let exponent = (bits - 0x3f3504f3) >> 23u;
    let mantissa = bitcast<f32>(bits - (exponent << 23u));
    let whole = f32(exponent - select(0, 149, is_denormal)) * 0.6931471805599453;
    let usual = whole + twice_atanh((mantissa - 1.0) / (mantissa + 1.0));
    let signed = select(select(x, usual, is_finite(x)), nan(), bitcast<i32>(x) < 0);
    return select(signed, -infinity(), magnitude_bits(x) == 0u);
}

fn log1p(x: f32) -> f32 {
    return select(logarithm(1.0 + x), twice_atanh(x / (2.0 + x)), abs(x) < 0.29);
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let grown = expm1(2.0 * min(abs(x), 20.0));
    return select(with_sign(select(grown / (grown + 2.0), 1.0, abs(x) > 9.1), x), x, is_nan(x));
}

fn sigmoid(x: f32) -> f32 {
    let small = exponential(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

fn silu(x: f32) -> f32 { return greatest(x, -128.0) * sigmoid(x); }

// For x >= 1.
fn erfc_tail(x: f32) -> f32 { return select(0.0, exp(log_erfc_series(min(x, 4.0) - 1.0)), x < 4.0); }

fn erf(x: f32) -> f32 {
    let near_zero = x + x * erf_series(x * x);
    return select(near_zero, with_sign(1.0 - erfc_tail(abs(x)), x), (abs(x) >= 1.0) & !is_nan(x));
}

fn gelu(x: f32) -> f32 {
    let z = x * 0.7071067811865476;
    return 0.5 * greatest(x, -40.0) * select(1.0 + erf(z), erfc_tail(-z), z < -1.0);
}

fn gelu_tanh(x: f32) -> f32 {
    let y = greatest(x, -40.0);
    return y * sigmoid(1.5957691216057308 * y * (1.0 + 0.044715 * y * y));
}

fn hard_swish(x: f32) -> f32 { return x * clamp(x * (1.0 / 6.0) + 0.5, 0.0, 1.0); }

fn arctangent(x: f32) -> f32 {
    let ratio = select(abs(x), 1.0 / min(abs(x), 1e30), abs(x) > 1.0);
    let angle = ratio + ratio * ratio * ratio * atan_series(ratio * ratio);
    return select(with_sign(select(angle, 1.5707963267948966 - angle, abs(x) > 1.0), x), x, is_nan(x));
}

// A finite number's magnitude is this, times two to the power of its exponent less 150.
fn significand(x: f32) -> u32 {
    return (bitcast<u32>(x) & 0x7fffffu) | select(0x800000u, 0u, magnitude_bits(x) < 0x800000u);
}

fn biased_exponent(x: f32) -> u32 { return max(magnitude_bits(x) >> 23u, 1u); }

// sin(|x| + quarters * pi / 2). The angle becomes a 64-bit fraction of a turn, so that whole turns
// wrap away.
fn shifted_sine(x: f32, quarters: u32) -> f32 {
    var turns_per_radian = array(
        0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    let place = max(biased_exponent(x), 118u) - 118u;
    let word = place >> 5u;
    let high = shift_left64(vec2(turns_per_radian[word + 1u], turns_per_radian[word]), place & 31u);
    let low = shift_left64(vec2(turns_per_radian[word + 2u], turns_per_radian[word + 1u]), place & 31u);
    let turn = multiply64(vec2(low.y, high.y), vec2(significand(x), 0u));
    let nearest = (turn.y + 0x20000000u) >> 30u;
    let rest = f32(i32(turn.y - (nearest << 30u))) + f32(turn.x) * 2.3283064365386963e-10;
    let is_small = abs(x) < 0.78;
    let r = select(rest * 1.4629180792671596e-9, abs(x), is_small);
    let quadrant = select(nearest, 0u, is_small) + quarters;
    let t = r * r;
    let odd = r + r * t * (-1.0 / 6.0 + t * (1.0 / 120.0 + t * (-1.0 / 5040.0 + t * (1.0 / 362880.0))));
    let even = 1.0 + t * (-0.5 + t * (1.0 / 24.0 + t * (-1.0 / 720.0 + t * (1.0 / 40320.0 - t / 3628800.0))));
    let value = select(odd, even, (quadrant & 1u) != 0u);
    return select(nan(), select(value, -value, (quadrant & 2u) != 0u), is_finite(x));
}

fn sine(x: f32) -> f32 {
    return float(bitcast<u32>(shifted_sine(x, 0u)) ^ (bitcast<u32>(x) & 0x80000000u));
}

fn cosine(x: f32) -> f32 { return shifted_sine(x, 1u); }

// With C's rules. Small whole powers are products, so that whole results are exact.
fn power(x: f32, y: f32) -> f32 {
    let is_whole = (trunc(y) == y) & !is_nan(y);
    var size = exponential(y * logarithm(abs(x)));
    if is_whole & (y > 0.0) & (y <= 32.0) {
        var square = abs(x);
        size = 1.0;
        for (var rest = u32(y); rest != 0u; rest >>= 1u) {
            size *= select(1.0, square, (rest & 1u) != 0u);
            square *= square;
        }
    }
    size = select(size, 1.0, (magnitude_bits(y) == 0u) | (magnitude_bits(x) == 0x3f800000u));
    let signed = select(size, with_sign(size, x), is_whole & (trunc(y * 0.5) != y * 0.5));
    return select(signed, nan(), (x < 0.0) & is_finite(x) & !is_whole);
}

// Exact, by long division of the significands.
fn remainder(x: f32, y: f32) -> f32 {
    if !is_finite(x) | is_nan(y) | (magnitude_bits(y) == 0u) { return nan(); }
    if magnitude_bits(x) < magnitude_bits(y) { return x; }
    var rest = significand(x) % significand(y);
    for (var places = biased_exponent(x) - biased_exponent(y); places != 0u; places -= min(places, 8u)) {
        rest = (rest << min(places, 8u)) % significand(y);
    }
    return with_sign(f32(rest) * 1.1920928955078125e-7 * float(biased_exponent(y) << 23u), x);
}

// The nearest, ties to even, which `pack2x16float` does not promise.
fn half_bits(x: f32) -> u32 {
    let size = magnitude_bits(x);
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let small = u32(round(min(abs(x), 1.0) * 16777216.0));
    let bits = select(select(normal, small, size < 0x38800000u), 0x7e00u, is_nan(x));
    return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn bfloat_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

// These truncate and saturate, and NaN gives zero.
fn to_narrow(x: f32, lowest: f32, highest: f32) -> i32 {
    return select(i32(clamp(x, lowest, highest)), 0, is_nan(x));
}

fn to_i32(x: f32) -> i32 {
    return select(to_narrow(x, -2147483648.0, 2147483520.0), 2147483647, (x >= 2147483648.0) & !is_nan(x));
}

fn to_u32(x: f32) -> i32 {
    let wide = to_u64(x);
    return select(i32(wide.x), -1, wide.y != 0u);
}

fn to_u64(x: f32) -> vec2<u32> {
    if is_nan(x) | (x < 1.0) { return vec2(0u); }
    if x >= 18446744073709551616.0 { return vec2(0xffffffffu); }
    let exponent = biased_exponent(x);
    if exponent < 150u { return vec2(significand(x) >> (150u - exponent), 0u); }
    return shift_left64(vec2(significand(x), 0u), exponent - 150u);
}

fn to_i64(x: f32) -> vec2<u32> {
    let size = to_u64(abs(x));
    let limit = select(vec2(0xffffffffu, 0x7fffffffu), vec2(0u, 0x80000000u), x < 0.0);
    return select(select(size, negate64(size), x < 0.0), limit, size.y >= 0x80000000u);
}

// What is shifted out is kept as the lowest bit, so that the one rounding is still right.
fn of_u64(x: vec2<u32>) -> f32 {
    let places = 32u - countLeadingZeros(x.y);
    let top = shift_right64(x, places);
    let is_inexact = any(shift_left64(top, places) != x);
    return f32(top.x | u32(is_inexact)) * float((127u + places) << 23u);
}

fn of_i64(x: vec2<u32>) -> f32 {
    let size = of_u64(absolute64(x));
    return select(size, -size, is_negative64(x));
}

// Dividing by zero gives zero, and the one quotient that overflows wraps.
fn divide_unsigned(x: i32, y: i32) -> i32 { return select(i32(u32(x) / max(u32(y), 1u)), 0, y == 0); }

fn remainder_unsigned(x: i32, y: i32) -> i32 { return i32(u32(x) % max(u32(y), 1u)); }

fn divide_signed(x: i32, y: i32) -> i32 {
    let size = divide_unsigned(abs(x), abs(y));
    return select(size, -size, (x ^ y) < 0);
}

fn remainder_signed(x: i32, y: i32) -> i32 {
    let size = remainder_unsigned(abs(x), abs(y));
    return select(size, -size, x < 0);
}

fn extend(x: i32) -> vec2<u32> { return vec2(u32(x), u32(x >> 31u)); }

fn is_negative64(x: vec2<u32>) -> bool { return x.y >= 0x80000000u; }

fn add64(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    let low = x.x + y.x;
    return vec2(low, x.y + y.y + u32(low < x.x));
}

fn subtract64(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    return vec2(x.x - y.x, x.y - y.y - u32(x.x < y.x));
}

fn negate64(x: vec2<u32>) -> vec2<u32> { return subtract64(vec2(0u), x); }

fn absolute64(x: vec2<u32>) -> vec2<u32> { return select(x, negate64(x), is_negative64(x)); }

fn multiply64(x: vec2<u32>, y: vec2<u32>) -> vec2<u32> {
    let a = vec2(x.x & 0xffffu, x.x >> 16u);
    let b = vec2(y.x & 0xffffu, y.x >> 16u);
    let first = a.y * b.x + ((a.x * b.x) >> 16u);
    let second = a.x * b.y + (first & 0xffffu);
    let high = a.y * b.y + (first >> 16u) + (second >> 16u);
    return vec2(x.x * y.x, high + x.x * y.y + x.y * y.x);
}

fn below64(x: vec2<u32>, y: vec2<u32>) -> bool { return (x.y < y.y) | ((x.y == y.y) & (x.x < y.x)); }

fn less64(x: vec2<u32>, y: vec2<u32>) -> bool {
    return below64(x ^ vec2(0u, 0x80000000u), y ^ vec2(0u, 0x80000000u));
}

// A shift's count, or 64 if it is negative or greater.
fn count64(x: vec2<u32>) -> u32 { return select(64u, min(x.x, 64u), x.y == 0u); }

fn shift_left64(x: vec2<u32>, count: u32) -> vec2<u32> {
    let bits = count & 31u;
    let near = vec2(x.x << bits, (x.y << bits) | ((x.x >> 1u) >> (31u - bits)));
    return select(select(near, vec2(0u, near.x), count >= 32u), vec2(0u), count >= 64u);
}

fn shift_right64(x: vec2<u32>, count: u32) -> vec2<u32> {
    let bits = count & 31u;
    let near = vec2((x.x >> bits) | ((x.y << 1u) << (31u - bits)), x.y >> bits);
    return select(select(near, vec2(near.y, 0u), count >= 32u), vec2(0u), count >= 64u);
}

fn shift_signed64(x: vec2<u32>, count: u32) -> vec2<u32> {
    let signs = vec2(u32(i32(x.y) >> 31u));
    return shift_right64(x ^ signs, count) ^ signs;
}

// The quotient, and then the remainder.
fn divide_unsigned64(x: vec2<u32>, y: vec2<u32>) -> vec4<u32> {
    if (y.x | y.y) == 0u { return vec4(0u); }
    if (x.y | y.y) == 0u { return vec4(x.x / y.x, 0u, x.x % y.x, 0u); }
    var digits = x;
    var rest = vec2(0u);
    for (var bit = 0; bit < 64; bit++) {
        let overflows = is_negative64(rest);
        rest = shift_left64(rest, 1u) | vec2(digits.y >> 31u, 0u);
        let fits = overflows | !below64(rest, y);
        rest = select(rest, subtract64(rest, y), fits);
        digits = shift_left64(digits, 1u) | vec2(u32(fits), 0u);
    }
    return vec4(digits, rest);
}

fn divide_signed64(x: vec2<u32>, y: vec2<u32>) -> vec4<u32> {
    let sizes = divide_unsigned64(absolute64(x), absolute64(y));
    let whole = select(sizes.xy, negate64(sizes.xy), is_negative64(x ^ y));
    return vec4(whole, select(sizes.zw, negate64(sizes.zw), is_negative64(x)));
}

fn signed_bytes(word: u32) -> vec4<i32> { return (vec4(i32(word)) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u); }

fn unsigned_bytes(word: u32) -> vec4<i32> {
    return vec4<i32>((vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u));
}

fn signed_shorts(words: vec2<u32>) -> vec4<i32> {
    return (vec4<i32>(words.xxyy) << vec4(16u, 0u, 16u, 0u)) >> vec4(16u);
}

fn halves(words: vec2<u32>) -> vec4<f32> {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn bfloats(words: vec2<u32>) -> vec4<f32> {
    return bitcast<vec4<f32>>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
}
