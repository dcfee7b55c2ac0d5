// float32 arithmetic, comparisons and casts. Each result is correctly rounded unless its comment
// says otherwise, but the unit takes a denormal for zero.

VECTOR vFloat infinity() { return real(vInt(0x7F800000)); }

VECTOR vFloat not_a_number() { return real(vInt(0x7FC00000)); }

VECTOR vFloat magnitude(vFloat x) { return setsgn(x, 0); }

VECTOR vFloat negated(vFloat x) { return real(bits(x) ^ INT32_MIN); }

VECTOR vInt biased_exponent(vFloat x) { return exexp(x, ExponentMode::Biased); }

// Not negative where x is at least as large as the bound, or is NaN.
VECTOR vInt beyond(vFloat x, float bound) {
    return bits(magnitude(x)) - __builtin_bit_cast(int32_t, bound);
}

// Not negative where x is NaN.
VECTOR vInt nan_margin(vFloat x) { return bits(magnitude(x)) - 0x7F800001; }

// Not negative where x is NaN or infinite.
VECTOR vInt infinity_margin(vFloat x) { return biased_exponent(x) - 255; }

// The product of two of these is exact, and so is the product with what they leave.
VECTOR vFloat first_12_bits(vFloat x) { return real(bits(x) & ~0xFFF); }

// Setting the sign keeps that of a zero. It also keeps the compiler from fusing the product with a
// sum, which would round once.
VECTOR vFloat multiply(vFloat a, vFloat b) { return copysgn(a * b, real(bits(a) ^ bits(b))); }

// x * 2^n, for n from -254 to 254.
VECTOR vFloat scaled(vFloat x, vInt n) {
    n = n + 254;
    vInt half = shifted(n, -1);
    x = x * real(shifted(half, 23));
    return x * real(shifted(n - half, 23));
}

// The unit orders a NaN by its sign, so it is at one end or the other.
VECTOR vFloat maximum(vFloat a, vFloat b) {
    auto pair = min_max(a, b);
    vFloat result = pair.second;
    v_if (nan_margin(pair.first) >= 0) { result = pair.first; } v_endif;
    return result;
}

VECTOR vFloat minimum(vFloat a, vFloat b) {
    auto pair = min_max(a, b);
    vFloat result = pair.first;
    v_if (nan_margin(pair.second) >= 0) { result = pair.second; } v_endif;
    return result;
}

// Compares bits, but for two zeros and for a NaN, where the answers are given.
VECTOR vInt compared(vInt answer, vFloat a, vFloat b, int for_zeros) {
    vInt larger = bits(sfpi::max(magnitude(a), magnitude(b)));
    v_if (larger == 0) { answer = for_zeros; } v_endif;
    v_if (larger - 0x7F800001 >= 0) { answer = 0; } v_endif;
    return answer;
}

VECTOR vInt equal(vFloat a, vFloat b) { return compared(is_nonzero(bits(a) ^ bits(b)) ^ 1, a, b, 1); }

VECTOR vInt less(vFloat a, vFloat b) {
    return compared(is_nonzero(bits(sfpi::max(a, b)) ^ bits(a)), a, b, 0);
}

VECTOR vInt less_or_equal(vFloat a, vFloat b) {
    return compared(is_nonzero(bits(sfpi::max(a, b)) ^ bits(b)) ^ 1, a, b, 1);
}

VECTOR vFloat sign(vFloat x) {
    v_if (bits(magnitude(x)) != 0) {
        v_if (nan_margin(x) < 0) { x = copysgn(vFloat(1.0f), x); } v_endif;
    } v_endif;
    return x;
}

VECTOR vFloat round_down(vFloat x) {
    vFloat whole = copysgn((magnitude(x) + 0x1p23f) - 0x1p23f, x);
    v_if (bits(x - whole) < 0) { whole = whole - 1.0f; } v_endif;
    v_if (beyond(x, 0x1p23f) >= 0) { whole = x; } v_endif;
    return whole;
}

VECTOR vFloat to_float(vInt x) {
    vInt size = absolute(x);
    vFloat result = convert<vFloat>(as<vSMag>(size), RoundMode::Nearest);
    v_if (size < 0) { result = 0x1p31f; } v_endif;
    return copysgn(result, real(x));
}

// The whole part of a magnitude below 2^32.
VECTOR vInt truncated(vFloat x) {
    vInt exponent = exexp(x);
    vInt whole = shifted(as<vInt>(exman(x, MantissaMode::WithUnitBit)), exponent - 23);
    v_if (exponent < 0) { whole = 0; } v_endif;
    return whole;
}

// It saturates, and a NaN gives 0.
VECTOR vInt to_integer(vFloat x) {
    vInt whole = truncated(x);
    v_if (bits(x) < 0) { whole = 0 - whole; } v_endif;
    v_if (beyond(x, 0x1p31f) >= 0) { whole = sign_bit(bits(x)) + INT32_MAX; } v_endif;
    v_if (nan_margin(x) >= 0) { whole = 0; } v_endif;
    return whole;
}

VECTOR vFloat round_to_bfloat16(vFloat x) {
    vInt nearest = bits(x) + (shifted(bits(x), -16) & 1) + 0x7FFF;
    v_if (nan_margin(x) >= 0) { nearest = 0x7FC00000; } v_endif;
    return real(nearest & ~0xFFFF);
}

// Adding a number 2^13 times as large pushes the surplus bits out.
VECTOR vFloat round_to_float16(vFloat x) {
    vFloat size = magnitude(x);
    vFloat large = sfpi::max(real(bits(x) & 0x7F800000), 0x1p-14f) * 0x1p13f;
    vFloat nearest = (size + large) - large;
    v_if (beyond(x, 65520.0f) >= 0) { nearest = size * infinity(); } v_endif;
    return copysgn(nearest, x);
}

VECTOR vFloat mantissa(vFloat x) { return setexp(magnitude(x), 127); }

// 1 / m for m from 1 to 2, to about one place: a parabola, and two of Newton's steps.
VECTOR vFloat inverse(vFloat m) {
    vFloat r = (m * 0.32323232f - 1.4545455f) * m + 2.1212121f;
    r = r * (1.0f - m * r) + r;
    return r * (1.0f - m * r) + r;
}

// Twice the reciprocal of x's power of two. It is infinite for 0, and 0 for an infinity.
VECTOR vFloat inverse_power(vFloat x) { return real(0x7F800000 - (bits(x) & 0x7F800000)); }

// Of a magnitude that is not NaN, to about one place.
VECTOR vFloat rough_reciprocal(vFloat x) { return (inverse(mantissa(x)) * 0.5f) * inverse_power(x); }

// The quotient of the mantissas is found in two parts, each with its exact remainder. The last
// remainder says whether a neighbouring float is nearer.
VECTOR vFloat divide(vFloat a, vFloat b) {
    keep(0, bits(a));
    keep(1, bits(b));
    a = mantissa(a);
    b = mantissa(b);
    vFloat r = inverse(b), high = first_12_bits(b), low = b - high;
    vFloat part = (a * r + 6144.0f) - 6144.0f;
    a = (a - part * high) - part * low;
    vFloat q = a * r + part;
    part = q - part;
    a = (a - part * high) - part * low;
    vFloat place = real(bits(q) & 0x7F800000) * 0x1p-23f;
    vFloat margin = (high + low) * place - magnitude(a + a);
    v_if (bits(margin) < 0) { q = q + copysgn(place, a); } v_endif;
    a = real(kept(0));
    b = real(kept(1));
    q = scaled(q, biased_exponent(a) - biased_exponent(b));
    vInt ordinary = ((biased_exponent(a) + 1) & 254) - 1;
    v_if ((ordinary | (((biased_exponent(b) + 1) & 254) - 1)) < 0) {
        q = a * inverse_power(b);
        v_if (nan_margin(b) >= 0) { q = b; } v_endif;
    } v_endif;
    return copysgn(q, real(bits(a) ^ bits(b)));
}

// As `divide`, with Tuckerman's test for the last place.
VECTOR vFloat square_root(vFloat x) {
    keep(0, bits(x));
    vFloat m = setexp(magnitude(x), 128 - (biased_exponent(x) & 1));
    vFloat r = real(0x5F375A86 - shifted(bits(m), -1));
    r = r * (1.5f - (m * r) * (r * 0.5f));
    r = r * (1.5f - (m * r) * (r * 0.5f));
    vFloat part = (m * r + 6144.0f) - 6144.0f;
    m = m - part * part;
    vFloat root = m * (r * 0.5f) + part, step = root - part;
    m = (m - (part + part) * step) - step * step;
    vFloat margin = root * 0x1p-23f;
    v_if (bits(margin - m) < 0) { root = root + 0x1p-23f; } v_endif;
    v_if (bits(margin + m) - 1 < 0) { root = root - 0x1p-23f; } v_endif;
    x = real(kept(0));
    root = root * real(shifted(shifted(biased_exponent(x) + 127, -1), 23));
    v_if (infinity_margin(x) >= 0) { root = x; } v_endif;
    v_if (bits(x) < 0) { root = not_a_number(); } v_endif;
    v_if (biased_exponent(x) == 0) { root = copysgn(vFloat(0.0f), x); } v_endif;
    return root;
}

// Exact, with the dividend's sign: a long division of the mantissas, ten bits at a time.
VECTOR vFloat float_remainder(vFloat a, vFloat b) {
    keep(0, bits(a));
    keep(1, bits(b));
    vInt gap = biased_exponent(a) - biased_exponent(b);
    a = mantissa(a);
    b = mantissa(b);
    vFloat r = inverse(b), high = first_12_bits(b), low = b - high;
    a = a - (high + low);
#pragma GCC unroll 0
    for (int round = 0; round < 26; ++round) {
        vInt step = 10;
        v_if (gap - 10 < 0) { step = gap; } v_endif;
        gap = gap - step;
        a = a * real(shifted(step + 127, 23));
        vFloat whole = (a * r + 0x1.8p23f) - 0x1.8p23f;
        a = (a - whole * high) - whole * low;
    }
    v_if (bits(a) < 0) { a = a + (high + low); } v_endif;
    vFloat rest = a * real(kept(1) & 0x7F800000);
    a = real(kept(0));
    b = real(kept(1));
    v_if (bits(magnitude(a)) - bits(magnitude(b)) < 0) { rest = a; } v_endif;
    v_if ((infinity_margin(a) & nan_margin(b) & (0 - biased_exponent(b))) >= 0) {
        rest = not_a_number();
    } v_endif;
    return copysgn(rest, a);
}

// Adds a block's sum to a row's, and carries what the rounding loses over to the next block.
VECTOR void add_compensated(int total, int lost, vFloat x) {
    vFloat before = real(kept(total));
    x = x - real(kept(lost));
    vFloat after = before + x, error = (after - before) - x;
    v_if (infinity_margin(after) >= 0) { error = 0.0f; } v_endif;
    keep(total, bits(after));
    keep(lost, bits(error));
}

// 1 / sqrt(x) for x above 0, to six digits.
VECTOR vFloat rough_inverse_root(vFloat x) {
    vFloat r = real(0x5F375A86 - shifted(bits(x), -1));
    r = r * (1.5f - (x * r) * (r * 0.5f));
    r = r * (1.5f - (x * r) * (r * 0.5f));
    v_if (infinity_margin(x) >= 0) { r = 0.0f; } v_endif;
    return r;
}
