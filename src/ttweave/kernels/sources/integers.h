// int32 arithmetic, which wraps. A boolean is 0 or 1.

VECTOR vInt sign_bit(vInt x) { return shifted(x, -31); }

VECTOR vInt is_nonzero(vInt x) { return sign_bit(x | (0 - x)); }

VECTOR vInt absolute(vInt x) { return as<vInt>(sfpi::abs(x)); }

VECTOR vInt integer_less(vInt a, vInt b) {
    vInt difference = a - b;
    v_if ((a ^ b) < 0) { difference = a; } v_endif;
    return sign_bit(difference);
}

VECTOR vInt integer_maximum(vInt a, vInt b) { return choose(integer_less(a, b), b, a); }

VECTOR vInt integer_minimum(vInt a, vInt b) { return choose(integer_less(a, b), a, b); }

VECTOR vInt integer_sign(vInt x) { return (0 - sign_bit(x)) | is_nonzero(x); }

// An amount outside 0 to 31 shifts everything out.
VECTOR vInt shift_left(vInt x, vInt amount) {
    x = shifted(x, amount);
    v_if ((amount & -32) != 0) { x = 0; } v_endif;
    return x;
}

VECTOR vInt shift_right(vInt x, vInt amount) {
    x = shifted(x, 0 - amount);
    v_if ((amount & -32) != 0) { x = 0; } v_endif;
    return x;
}

VECTOR vInt shift_right_signed(vInt x, vInt amount) {
    vInt signs = 0 - sign_bit(x);
    return shift_right(x ^ signs, amount) ^ signs;
}

// Blackhole multiplies 23 bits by 23. Wormhole has no integer multiplier.
VECTOR vInt product(vInt a, vInt b) {
#if __riscv_xtttensixbh
    vUInt x = as<vUInt>(a), y = as<vUInt>(b);
    vInt high = as<vInt>(fractional_mul(x, y, FractionalHalf::High));
    high = high + as<vInt>(fractional_mul(x >> 23u, y));
    high = high + as<vInt>(fractional_mul(x, y >> 23u));
    return as<vInt>(fractional_mul(x, y)) + shifted(high, 23);
#else
    vInt total = 0;
#pragma GCC unroll 0
    for (int bit = 0; bit < 32; ++bit) {
        total = shifted(total, 1);
        v_if (b < 0) { total = total + a; } v_endif;
        b = shifted(b, 1);
    }
    return total;
#endif
}

// Divides the kept magnitudes. Two float estimates, which never overshoot, leave at most one
// divisor over.
VECTOR void divide_kept(vInt& whole, vInt& rest) {
    rest = absolute(kept(0));
    vFloat scale = rough_reciprocal(magnitude(to_float(kept(1)))) * (1 - 0x1p-20f);
    keep(2, 0);
#pragma GCC unroll 0
    for (int step = 0; step < 2; ++step) {
        vInt part = truncated(magnitude(to_float(rest)) * scale);
        keep(2, kept(2) + part);
        rest = rest - product(part, absolute(kept(1)));
    }
    whole = kept(2);
    vInt over = rest - absolute(kept(1));
    v_if (over >= 0) { rest = over; whole = whole + 1; } v_endif;
}

// Rounds toward zero. Division by zero gives -1.
VECTOR vInt integer_quotient(vInt a, vInt b) {
    keep(0, a);
    keep(1, b);
    divide_kept(a, b);
    v_if ((kept(0) ^ kept(1)) < 0) { a = 0 - a; } v_endif;
    v_if (kept(1) == 0) { a = -1; } v_endif;
    return a;
}

// It has the dividend's sign. Division by zero leaves the dividend.
VECTOR vInt integer_remainder(vInt a, vInt b) {
    keep(0, a);
    keep(1, b);
    divide_kept(a, b);
    v_if (kept(0) < 0) { b = 0 - b; } v_endif;
    return b;
}

// A negative power is 0, unless the base is 1 or -1.
VECTOR vInt integer_power(vInt base, vInt exponent) {
    vInt result = 1;
    v_if (exponent < 0) {
        v_if (absolute(base) - 1 != 0) { result = 0; } v_endif;
    } v_endif;
#pragma GCC unroll 0
    for (int bit = 0; bit < 31; ++bit) {
        result = product(result, choose(exponent & 1, base, 1));
        base = product(base, base);
        exponent = shifted(exponent, -1);
    }
    return result;
}
