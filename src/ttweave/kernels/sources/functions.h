// The elementary functions of float32, each to a few places. The polynomials interpolate at
// Chebyshev's points, and list their coefficients from the constant up.

template <class... Rest>
VECTOR vFloat horner(vFloat x, float first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) return first;
    else return horner(x, rest...) * x + first;
}

// Limits the size of x, and leaves a NaN as it is.
VECTOR vFloat limited(vFloat x, float bound) {
    v_if ((beyond(x, bound) ^ nan_margin(x)) < 0) { x = copysgn(vFloat(bound), x); } v_endif;
    return x;
}

// e^r - 1, for r up to ln(2) / 2 in size.
VECTOR vFloat small_expm1(vFloat r) {
    return horner(r, 0.5f, 0.16666576f, 0.041666556f, 0.008363195f, 0.0013926204f) * (r * r) + r;
}

VECTOR vFloat exponential(vFloat x) {
    x = limited(x, 104.0f);
    vFloat magic = 0x1.8p23f, moved = x * 1.442695f + magic, whole = moved - magic;
    vInt n = bits(moved) - bits(magic);
    x = (whole * -0x1.62ep-1f + x) + whole * -0x1.0bfbe8p-15f;
    return scaled(small_expm1(x) + 1.0f, n);
}

VECTOR vFloat exponential_less_one(vFloat x) {
    vFloat result = exponential(x) - 1.0f;
    v_if (beyond(x, 0.3467f) < 0) { result = copysgn(small_expm1(x), x); } v_endif;
    return result;
}

// A magnitude as 2^exponent * (1 + f), with 1 + f within a factor of sqrt(2) of 1.
VECTOR vFloat near_one(vFloat x, vFloat& exponent) {
    vInt moved = bits(magnitude(x)) + (0x3F800000 - 0x3F3504F3);
    exponent = real(shifted(moved, -23) + 0x4B000000) - (0x1p23f + 127);
    return real((moved & 0x007FFFFF) + 0x3F3504F3) - 1.0f;
}

// atanh(s) / s - 1. With s = f / (2 + f), ln(1 + f) is 2 * atanh(s).
VECTOR vFloat atanh_excess(vFloat s) {
    s = s * s;
    return horner(s, 0.33333334f, 0.20000061f, 0.14275366f, 0.116664566f) * s;
}

// A logarithm of x, mended where x is not a positive finite number.
VECTOR vFloat logarithm_or_limit(vFloat result, vFloat x) {
    v_if (infinity_margin(x) >= 0) { result = x; } v_endif;
    v_if (bits(x) < 0) { result = not_a_number(); } v_endif;
    v_if (biased_exponent(x) == 0) { result = negated(infinity()); } v_endif;
    return result;
}

VECTOR vFloat logarithm(vFloat x) {
    vFloat exponent;
    vFloat f = near_one(x, exponent);
    vFloat s = (f * 0.75f) * inverse(f * 0.75f + 1.5f);
    s = exponent * 0x1.0bfbe8p-15f - s * (atanh_excess(s) * -2.0f + f);
    return logarithm_or_limit(exponent * 0x1.62ep-1f + (s + f), x);
}

VECTOR vFloat logarithm_of_one_plus(vFloat x) {
    keep(0, bits(x));
    vFloat result = logarithm(x + 1.0f);
    x = real(kept(0));
    vFloat sum = x + 1.0f, lost = (x - (sum - 1.0f)) * rough_reciprocal(sum);
    v_if (infinity_margin(result) < 0) { result = copysgn(result + lost, x); } v_endif;
    return result;
}

// log2 of a magnitude, as 12 bits and a rest.
VECTOR vFloat long_logarithm(vFloat x, vFloat& rest) {
    vFloat exponent;
    vFloat f = near_one(x, exponent);
    keep(0, bits(exponent));
    vFloat r = inverse(f * 0.75f + 1.5f) * 0.75f;
    vFloat s = first_12_bits(f * r), high = first_12_bits(f);
    rest = (((s * -2.0f + f) - s * high) - s * (f - high)) * r;
    f = s + rest;
    rest = (atanh_excess(f) * f + rest) * 2.88539f + s * -0x1.7135a8p-12f;
    s = s * 0x1.716p+1f;
    exponent = real(kept(0));
    high = first_12_bits((s + rest) + exponent);
    rest = ((exponent - high) + s) + rest;
    return high;
}

// |x|^y, for the kept x and y.
VECTOR vFloat kept_power() {
    vFloat rest;
    vFloat high = long_logarithm(real(kept(2)), rest);
    high = logarithm_or_limit(high, magnitude(real(kept(2))));
    vFloat y = real(kept(3)), part = first_12_bits(y);
    keep(0, bits(y * high));
    rest = (y - part) * high + y * rest;
    high = part * high;
    vFloat moved = (high + rest) + 0x1.8p23f;
    vInt n = bits(moved) - 0x4B400000;
    high = ((high - (moved - 0x1.8p23f)) + rest) * 0.6931472f;
    high = scaled(small_expm1(high) + 1.0f, n);
    vFloat rough = real(kept(0));
    v_if (beyond(rough, 200.0f) >= 0) { high = maximum(rough * infinity(), 0.0f); } v_endif;
    return high;
}

// A small whole power of a whole number is found by squaring, so it is exact if it fits.
VECTOR vFloat power(vFloat x, vFloat y) {
    keep(2, bits(x));
    keep(3, bits(y));
    keep(1, bits(kept_power()));
    y = real(kept(3));
    keep(4, bits(round_down(y)) ^ bits(y));
    vInt count = truncated(y);
    v_if (beyond(y, 0x1p24f) >= 0) { count = 32; } v_endif;
    keep(5, count);
    keep(0, kept(4) | (count & ~31) | sign_bit(bits(y)));
    x = real(kept(2));
    keep(0, (bits(round_down(x)) ^ bits(x)) | kept(0));
    vFloat square = magnitude(x), result = 1.0f;
#pragma GCC unroll 0
    for (int bit = 0; bit < 5; ++bit) {
        v_if ((count & 1) != 0) { result = result * square; } v_endif;
        square = square * square;
        count = shifted(count, -1);
    }
    v_if (kept(0) != 0) { result = real(kept(1)); } v_endif;
    x = real(kept(2));
    y = real(kept(3));
    v_if (beyond(x, 1.0f) == 0) {
        v_if ((bits(x) & ~nan_margin(y)) >= 0) { result = 1.0f; } v_endif;
    } v_endif;
    v_if (bits(x) < 0) {
        v_if (kept(4) == 0) {
            result = real(bits(result) | shifted(kept(5), 31));
        } v_else {
            v_if (((biased_exponent(x) + 1) & 254) != 0) { result = not_a_number(); } v_endif;
        } v_endif;
    } v_endif;
    v_if (biased_exponent(y) == 0) { result = 1.0f; } v_endif;
    return result;
}

VECTOR vFloat cube_root(vFloat x) {
    keep(0, bits(x));
    vFloat root = exponential(logarithm(magnitude(x)) * 0.33333334f);
    x = real(kept(0));
    vFloat r = rough_reciprocal(root);
    root = ((magnitude(x) * r) * r - root) * 0.33333334f + root;
    v_if (((biased_exponent(x) + 1) & 254) == 0) { root = x; } v_endif;
    return copysgn(root, x);
}

VECTOR vFloat sigmoid(vFloat x) {
    vFloat small = exponential(setsgn(x, 1));
    vFloat result = inverse(small + 1.0f);
    v_if (bits(x) < 0) { result = result * small; } v_endif;
    return result;
}

VECTOR vFloat silu(vFloat x) { return multiply(sigmoid(x), x); }

VECTOR vFloat gelu_by_tanh(vFloat x) {
    keep(0, bits(x));
    x = sigmoid(((x * x) * 0.071354814f + 1.5957692f) * x);
    return multiply(x, real(kept(0)));
}

VECTOR vFloat hyperbolic_tangent(vFloat x) {
    keep(0, bits(x));
    x = exponential_less_one(magnitude(x) * -2.0f);
    return copysgn(minimum(magnitude(x * inverse(x + 2.0f)), 1.0f), real(kept(0)));
}

VECTOR vFloat area_sine(vFloat x) {
    keep(2, bits(x));
    vFloat size = square_root(x * x + 1.0f);
    x = magnitude(real(kept(2)));
    size = (x * x) * rough_reciprocal(size + 1.0f) + x;
    v_if (beyond(x, 0x1p24f) >= 0) { size = x; } v_endif;
    size = logarithm_of_one_plus(size);
    v_if (beyond(real(kept(2)), 0x1p24f) >= 0) { size = size + 0.6931472f; } v_endif;
    return copysgn(size, real(kept(2)));
}

// erfc of a magnitude z. With t = 2 / (2 + z), log(erfc(z) / t) + z * z is smooth.
VECTOR vFloat error_tail(vFloat z) {
    vFloat t = rough_reciprocal(z * 0.5f + 1.0f);
    vFloat smooth = horner(
        t - 0.5f, -0.67179406f, 1.3452852f, 0.18936932f, -0.37504527f, -0.15779255f, 0.27910545f,
        0.11078244f, -0.26275092f, -0.04030928f, 0.1582474f);
    return exponential(smooth - z * z) * t;
}

VECTOR vFloat complementary_error(vFloat x) {
    keep(0, bits(x));
    x = error_tail(magnitude(x));
    v_if (kept(0) < 0) { x = 2.0f - x; } v_endif;
    return x;
}

VECTOR vFloat error_function(vFloat x) {
    keep(0, bits(x));
    vFloat result = 1.0f - error_tail(magnitude(x));
    x = real(kept(0));
    v_if (beyond(x, 1.0f) < 0) {
        result = x * horner(
            x * x, 1.1283791f, -0.37612626f, 0.11283594f, -0.026854211f, 0.0051890872f,
            -0.00080168643f, 7.875875e-05f);
    } v_endif;
    return copysgn(result, x);
}

VECTOR vFloat gelu(vFloat x) {
    keep(0, bits(x));
    vFloat tail = error_tail(magnitude(x) * 0.70710677f) * -0.5f;
    x = real(kept(0));
    return tail * sfpi::min(magnitude(x), 20.0f) + maximum(x, 0.0f);
}

// A large magnitude in turns, modulo 1, as a fraction of 2^32. It is the mantissa times the 64
// bits of 1 / (2 pi) that the exponent picks.
VECTOR vInt kept_turns() {
    vInt start = exexp(real(kept(0))) + 9, a = 0, b = 0x28BE60DB, c = 0x9391054Au;
    v_if (start - 32 >= 0) { a = b; b = c; c = 0x7F09D5F4; } v_endif;
    v_if (start - 64 >= 0) { a = b; b = c; c = 0x7D4D3770; } v_endif;
    v_if (start - 96 >= 0) { a = b; b = c; c = 0x36D8A566; } v_endif;
    v_if (start - 128 >= 0) { a = b; b = c; c = 0x4F10E410; } v_endif;
    start = start & 31;
    a = shifted(a, start) | shifted(shifted(b, -1), start - 31);
    b = shifted(b, start) | shifted(shifted(c, -1), start - 31);
    c = as<vInt>(exman(real(kept(0)), MantissaMode::WithUnitBit));
    b = truncated(to_float(shifted(b, -1)) * 0x1p-31f * to_float(c));
    return product(a, c) + b;
}

// |x| less a whole number of quarter turns, which is at most an eighth of a turn in size.
VECTOR vFloat reduced_angle(vFloat x, vInt& quarters) {
    keep(0, bits(x));
    vInt turns = kept_turns();
    x = magnitude(real(kept(0)));
    vFloat moved = x * 0.63661975f + 0x1.8p23f, whole = moved - 0x1.8p23f;
    vFloat angle = (whole * -0x1.92p+0f + x) + whole * -0x1.fb4p-12f;
    angle = (angle + whole * -0x1.444p-24f) + whole * -0x1.68c234p-39f;
    quarters = bits(moved);
    turns = turns + (1 << 29);
    whole = to_float((turns & 0x3FFFFFFF) - (1 << 29)) * 1.4629181e-9f;
    v_if (beyond(x, 8192.0f) >= 0) { angle = whole; quarters = shifted(turns, -30); } v_endif;
    v_if (infinity_margin(x) >= 0) { angle = not_a_number(); } v_endif;
    return angle;
}

// The sine of a reduced angle plus so many quarter turns.
VECTOR vFloat turned_sine(vFloat angle, vInt quarters) {
    vFloat z = angle * angle;
    angle = (horner(z, -0.16666664f, 0.008332723f, -0.00019582524f) * z) * angle + angle;
    z = horner(z, 1.0f, -0.5f, 0.04166665f, -0.0013887533f, 2.4456634e-05f);
    v_if ((quarters & 1) != 0) { angle = z; } v_endif;
    return real(bits(angle) ^ shifted(quarters & 2, 30));
}

VECTOR vFloat sine(vFloat x) {
    vInt quarters;
    x = reduced_angle(x, quarters);
    return real(bits(turned_sine(x, quarters)) ^ (kept(0) & INT32_MIN));
}

VECTOR vFloat cosine(vFloat x) {
    vInt quarters;
    x = reduced_angle(x, quarters);
    return turned_sine(x, quarters + 1);
}

VECTOR vFloat tangent(vFloat x) {
    vInt quarters;
    x = reduced_angle(x, quarters);
    vFloat above = real(bits(turned_sine(x, quarters)) ^ (kept(0) & INT32_MIN));
    return divide(above, turned_sine(x, quarters + 1));
}

VECTOR vFloat arctangent(vFloat y, vFloat x) {
    keep(2, bits(y));
    keep(3, bits(x));
    auto sizes = min_max(magnitude(y), magnitude(x));
    vFloat ratio = divide(sizes.first, sizes.second);
    y = magnitude(real(kept(2)));
    x = magnitude(real(kept(3)));
    v_if (bits(y) - bits(x) == 0) { ratio = 1.0f; } v_endif;
    v_if ((biased_exponent(y) | biased_exponent(x)) == 0) { ratio = 0.0f; } v_endif;
    vFloat z = ratio * ratio;
    z = z * horner(
        z, -0.3333333f, 0.1999974f, -0.14278568f, 0.110337645f, -0.0865688f, 0.06250169f,
        -0.03587154f, 0.013507771f, -0.0023869972f);
    z = z * ratio + ratio;
    v_if (bits(x) - bits(y) < 0) { z = 1.5707964f - z; } v_endif;
    v_if (kept(3) < 0) { z = 3.1415927f - z; } v_endif;
    v_if ((nan_margin(x) & nan_margin(y)) >= 0) { z = not_a_number(); } v_endif;
    return copysgn(z, real(kept(2)));
}

VECTOR vFloat arcsine(vFloat x) {
    keep(4, bits(x));
    x = square_root((1.0f - x) * (x + 1.0f));
    return arctangent(real(kept(4)), x);
}

VECTOR vFloat arccosine(vFloat x) {
    keep(4, bits(x));
    x = square_root((1.0f - x) * (x + 1.0f));
    return arctangent(x, real(kept(4)));
}
