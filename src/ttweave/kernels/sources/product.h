// The first four tiles have a span's sums, and the others those of the earlier spans.
VECTOR void add_earlier(int count) {
#pragma GCC unroll 4
    for (int tile = 0; tile < 4; ++tile) {
        if (tile >= count) break;
#pragma GCC unroll 32
        for (int v = 0; v < 32; ++v) store(tile, v, bits(real(load(tile, v)) + real(load(tile + 4, v))));
    }
}

// Tile 0 has the sums, and the first row of tile 1 has the bias.
VECTOR void finish(bool has_bias) {
    constexpr int column_bits = 0b01001;
    if (has_bias) spread<true, false>(1, column_bits);
#pragma GCC unroll 0
    for (int v = 0; v < 32; ++v) {
        vFloat x = real(load(0, v));
        if (has_bias) x = x + real(load(1, v & column_bits));
        store(0, v, bits($activated));
    }
}
