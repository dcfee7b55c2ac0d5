// The first four tiles have up to 64 faces of four rows, and each face is two vectors.
constexpr int STATS = 6, MEAN = 0, SPREAD = 1;

VECTOR void clear() {
    store(STATS, MEAN, 0);
    store(STATS, SPREAD, 0);
}

// The sums are written once the vectors' addresses are back at the start.
VECTOR void rewind() { TTI_SETRWC(p_setrwc::CLR_NONE, 0, 0, 0, 0, p_setrwc::SET_D); }

template <bool squares, bool centres>
VECTOR void add_up(int faces) {
    const vFloat mean = load_real(STATS, MEAN);
    vFloat sum = load_real(STATS, squares ? SPREAD : MEAN);
    for (int face = 0; face < faces; face += 2, advance<4>()) {
#pragma GCC unroll 4
        for (int v = 0; v < 4; ++v) {
            vFloat x = load_real(0, v);
            if constexpr (centres) x = x - mean;
            if constexpr (squares) sum = x * x + sum;
            else sum = sum + x;
        }
    }
    rewind();
    store_real(STATS, squares ? SPREAD : MEAN, sum);
}

VECTOR void finish_mean(int32_t inverse_width) {
    store_real(STATS, MEAN, real(first_column(bits(row_sum(load_real(STATS, MEAN))))) * real(vInt(inverse_width)));
}

VECTOR void finish_spread(int32_t inverse_width, int32_t epsilon) {
    const vFloat variance = row_sum(load_real(STATS, SPREAD)) * real(vInt(inverse_width));
    store_real(STATS, SPREAD, rough_inverse_root(variance + real(vInt(epsilon))));
}

template <bool centres>
VECTOR void normalise(int faces) {
    const vFloat mean = load_real(STATS, MEAN), factor = load_real(STATS, SPREAD);
    for (int face = 0; face < faces; face += 2, advance<4>()) {
#pragma GCC unroll 4
        for (int v = 0; v < 4; ++v) {
            vFloat x = load_real(0, v);
            if constexpr (centres) x = x - mean;
            store_real(0, v, x * factor);
        }
    }
}

// Tile 4 has one row of numbers, of which a vector holds those for four faces. The transposition
// gives each face its own, in all four rows.
template <bool adds>
VECTOR void apply_row(int faces) {
    for (int face = 0; face < faces; face += 4, advance<8>()) {
#pragma GCC unroll 2
        for (int odd = 0; odd < 2; ++odd) {
            vFloat a = load_real(4, odd - face / 2 * 3), b = a, c = a, d = a;
            subvec_transp(a, b, c, d);
            store_real(0, odd, adds ? load_real(0, odd) + a : load_real(0, odd) * a);
            store_real(0, odd + 2, adds ? load_real(0, odd + 2) + b : load_real(0, odd + 2) * b);
            store_real(0, odd + 4, adds ? load_real(0, odd + 4) + c : load_real(0, odd + 4) * c);
            store_real(0, odd + 6, adds ? load_real(0, odd + 6) + d : load_real(0, odd + 6) * d);
        }
    }
}
