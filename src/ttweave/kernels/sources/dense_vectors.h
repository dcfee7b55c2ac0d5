// These work on the first so many fours of rows. A bias or a tile of the residual is in tile 6.
#define EACH_VECTOR(v) _Pragma("GCC unroll 0") for (int v = 0; v < 32; ++v) if ((v >> 1 & 3) + (v >> 4) * 4 < quads)
constexpr int EXTRA = 6, COLUMN_BITS = 0b01001;

VECTOR void spread_bias() { spread<true, false>(EXTRA, COLUMN_BITS); }

VECTOR void add_bias(int quads, int tile) {
    const vFloat a = load_real(EXTRA, 0), b = load_real(EXTRA, 1), c = load_real(EXTRA, 8), d = load_real(EXTRA, 9);
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) store_real(tile, v, load_real(tile, v) + (v == 0 ? a : v == 1 ? b : v == 8 ? c : d));
    }
}

VECTOR void activate(int quads, int tile) {
    EACH_VECTOR(v) {
        vFloat x = load_real(tile, v);
        store_real(tile, v, $activated);
    }
}

template <bool adds>
VECTOR void combine(int quads, int tile, int other) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) {
            const vFloat x = load_real(tile, v), y = load_real(other, v);
            store_real(tile, v, adds ? x + y : x * y);
        }
    }
}
