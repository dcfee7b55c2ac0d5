// Tiles 0 and 1 are partners from the two halves of a head. Vector 0 of tile 6 has each four rows'
// sum of squares, and then their factor.
constexpr int FACTOR = 6;

VECTOR void add_squares(int quads, bool is_first) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        if (is_first) store(FACTOR, 0, 0);
        vFloat sum = load_real(FACTOR, 0);
#pragma GCC unroll 2
        for (int tile = 0; tile < 2; ++tile) {
            EACH_OF_QUAD(v) {
                const vFloat x = load_real(tile, v);
                sum = x * x + sum;
            }
        }
        store_real(FACTOR, 0, sum);
    }
}

VECTOR void find_factors(int quads, int32_t inverse_size, int32_t epsilon) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        const vFloat mean = row_sum(load_real(FACTOR, 0)) * real(vInt(inverse_size));
        store_real(FACTOR, 0, rough_inverse_root(mean + real(vInt(epsilon))));
    }
}

// The weights are in tiles 2 and 3.
VECTOR void normalise(int quads) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        const vFloat factor = load_real(FACTOR, 0);
#pragma GCC unroll 2
        for (int tile = 0; tile < 2; ++tile) {
            EACH_OF_QUAD(v) store_real(tile, v, load_real(tile, v) * factor * load_real(tile + 2, v));
        }
    }
}

// The cosines are in tiles 2 and 3, and the sines in 4 and 5.
VECTOR void turn(int quads) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) {
            const vFloat low = load_real(0, v), high = load_real(1, v);
            store_real(0, v, low * load_real(2, v) - high * load_real(4, v));
            store_real(1, v, high * load_real(3, v) + low * load_real(5, v));
        }
    }
}
