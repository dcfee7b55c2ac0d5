// Splits each float32 of a tile into bfloat16 digits whose sum it nearly is. All but the last are
// whole numbers below 64, times a unit that a group of neighbours along the inner axis shares, so
// the matrix unit multiplies and adds them exactly. A NaN or an infinity goes to the last digit, and
// sets the lowest bit of the tile's first digit, which is otherwise zero.
constexpr int DIGITS = $digits;
constexpr bool is_across = $is_across;  // a group is 16 numbers of a row, or else 8 of a column

VECTOR vFloat largest_in_row(vFloat x) {
    x = sfpi::max(x, real(rotated(bits(x), 1)));
    x = sfpi::max(x, real(rotated(bits(x), 2)));
    return sfpi::max(x, real(rotated(bits(x), 4)));
}

// As in `first_row`, nothing else may be live.
VECTOR vFloat largest_in_column(vFloat x) {
    vInt a = bits(x), b = a, c = a, d = a;
    subvec_transp(a, b, c, d);
    return sfpi::max(sfpi::max(real(a), real(b)), sfpi::max(real(c), real(d)));
}

VECTOR void clear_padding(int rows, int columns) {
#pragma GCC unroll 0
    for (int v = 0; v < 32; ++v) {
        vInt row = shifted(vInt(vConstTileId), -4) + ((v & 16) + (v & 6) * 2 - rows);
        vInt column = column_in_face(v) + ((v & 8) * 2 - columns);
        vInt x = load(0, v);
        v_if ((row & column) >= 0) { x = 0; } v_endif;
        store(0, v, x);
    }
}

// A group's numbers lie in two of the tile's vectors.
constexpr int vector_of(int group, int half) {
    return is_across ? 2 * group + half : 2 * group - group % 2 + 2 * half;
}

// Keeps the power of two of each group's largest number.
VECTOR void find_scales() {
#pragma GCC unroll 16
    for (int group = 0; group < 16; ++group) {
        vFloat a = real(load(0, vector_of(group, 0))), b = real(load(0, vector_of(group, 1)));
        vFloat size = sfpi::max(magnitude(a), magnitude(b));
        size = is_across ? largest_in_row(size) : largest_in_column(size);
        keep(group, bits(sfpi::max(size, 0x1p-108f)) & 0x7F800000);
    }
}

// Keeps the bit to set in the first vector, after the scales.
VECTOR void find_mark() {
    vFloat size = real(kept(0));
#pragma GCC unroll 16
    for (int group = 1; group < 16; ++group) size = sfpi::max(size, real(kept(group)));
    size = largest_in_row(largest_in_column(size));
    vInt mark = 0;
    v_if ((infinity_margin(size) | (0 - vInt(vConstTileId))) >= 0) { mark = 0x10000; } v_endif;
    keep(16, mark);
}

// Storing it as a bfloat16 then rounds the result of a subtraction.
VECTOR vFloat before_truncation(vFloat x) {
#ifdef ARCH_BLACKHOLE
    return real(bits(x) + 0x8000);  // its arithmetic makes no NaN but 0x7FC00000
#else
    return round_to_bfloat16(x);
#endif
}

// Takes one digit from x. A digit of 64 would have a bit too many, and might overflow.
VECTOR vFloat leading(vFloat& x, vFloat unit, vFloat per_unit) {
    vFloat whole = (sfpi::min(magnitude(x * per_unit), 63.0f) + 0x1p23f) - 0x1p23f;
    vFloat digit = copysgn(whole * unit, x);
    x = x - digit;
    return digit;
}

VECTOR void split() {
    find_scales();
    find_mark();
#pragma GCC unroll 16
    for (int group = 0; group < 16; ++group) {
        vFloat unit = sfpi::min(real(kept(group)), 0x1p127f) * 0x1p-5f;
        vFloat per_unit = real(0x7F000000 - bits(unit));
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half) {
            const int v = vector_of(group, half);
            vFloat x = real(load(0, v));
            vFloat digit = leading(x, unit, per_unit);
            store_bfloat16(0, v, v ? digit : real(bits(digit) | kept(16)));
            if constexpr (DIGITS == 4) {
                store_bfloat16(1, v, leading(x, unit * 0x1p-6f, per_unit * 0x1p6f));
                store_bfloat16(2, v, leading(x, unit * 0x1p-12f, per_unit * 0x1p12f));
            }
            store_bfloat16(DIGITS - 1, v, before_truncation(x));
        }
    }
}
