// A tile of statistics has, for each four rows, the largest score so far, the total of the weights
// in eight parts, and the factor by which the last step made the earlier sums fade.
constexpr int OWN = 7, PART = 6, TOP = 0, TOTAL = 1, FADE = 8;

VECTOR void load_constants() {
    vConstFloatPrgm0 = 1.442695f;
    vConstFloatPrgm1 = 0.69328293f;
    vConstFloatPrgm2 = 0.24221096f;
}

// e^x to four digits, for x up to 0. Below 2^-126 it is exactly 0.
VECTOR vFloat weight(vFloat x) {
    x = sfpi::max(x * vConstFloatPrgm0, -127.0f);
    vFloat moved = x + 0x1.8p23f;
    x = x - (moved - 0x1.8p23f);
    vFloat power = ((x * 0x1.c2cp-5f + vConstFloatPrgm2) * x + vConstFloatPrgm1) * x + 1.0f;
    return real(bits(power) + shifted(bits(moved), 23));
}

// Tile 0 becomes empty sums, and the statistics those of no keys.
VECTOR void start(int quads) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) store(0, v, 0);
        store(OWN, TOP, 0xFF7FFFFF);
        store(OWN, TOTAL, 0);
    }
}

VECTOR void scale(int quads, int32_t factor_bits) {
    const vFloat factor = real(vInt(factor_bits));
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) store_real(0, v, load_real(0, v) * factor);
    }
}

// The mask is four tiles on. An entry that is no more than the threshold replaces its score.
VECTOR void scale_and_mask(int quads, int32_t factor_bits, int32_t threshold_bits) {
    const vFloat factor = real(vInt(factor_bits)), threshold = real(vInt(threshold_bits));
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) {
            vFloat mask = load_real(4, v);
            v_if (bits(sfpi::max(mask, threshold)) != bits(threshold)) {
                mask = load_real(0, v) * factor + mask;
            } v_endif;
            store_real(0, v, mask);
        }
    }
}

// Hides the columns after `last`, which is one more in each further row if it `slopes`.
VECTOR void hide(int quads, int last, bool slopes) {
    vInt room = vInt(last) - column_in_face(0);
    if (slopes) room = room + shifted(vInt(vConstTileId), -4);
    for (int quad = 0; quad < quads; next_quad(quad)) {
        EACH_OF_QUAD(v) {
            v_if (room - (v % 2 + v / 8 * 16) < 0) { store(0, v, 0xFF800000); } v_endif;
        }
        if (slopes) room = room + 4;
    }
}

// Turns so many tiles of scores into weights, and brings the statistics up to date.
VECTOR void weigh(int quads, int count) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        vFloat top = load_real(OWN, TOP);
#pragma GCC unroll 4
        for (int tile = 0; tile < 4; ++tile) {
            if (tile >= count) break;
            EACH_OF_QUAD(v) top = sfpi::max(top, load_real(tile, v));
        }
#pragma GCC unroll 3
        for (int lanes = 1; lanes < 8; lanes *= 2) top = sfpi::max(top, real(rotated(bits(top), lanes)));
        vFloat total = weight(load_real(OWN, TOP) - top);
        store_real(OWN, TOP, top);
        store_real(OWN, FADE, total);
        total = total * load_real(OWN, TOTAL);
#pragma GCC unroll 4
        for (int tile = 0; tile < 4; ++tile) {
            if (tile >= count) break;
            EACH_OF_QUAD(v) {
                const vFloat share = weight(load_real(tile, v) - top);
                store_real(tile, v, share);
                total = total + share;
            }
        }
        store_real(OWN, TOTAL, total);
    }
}

VECTOR void multiply_quad(int count, vFloat factor) {
#pragma GCC unroll 4
    for (int tile = 0; tile < 4; ++tile) {
        if (tile >= count) break;
        EACH_OF_QUAD(v) store_real(tile, v, load_real(tile, v) * factor);
    }
}

VECTOR void fade(int quads, int count) {
    for (int quad = 0; quad < quads; next_quad(quad)) multiply_quad(count, load_real(OWN, FADE));
}

// Takes in another core's statistics, and its sums, which are three tiles after ours.
VECTOR void merge(int quads, int count) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        const vFloat top = sfpi::max(load_real(OWN, TOP), load_real(PART, TOP));
        const vFloat own = weight(load_real(OWN, TOP) - top), other = weight(load_real(PART, TOP) - top);
        store_real(OWN, TOP, top);
        store_real(OWN, TOTAL, load_real(OWN, TOTAL) * own + load_real(PART, TOTAL) * other);
#pragma GCC unroll 3
        for (int tile = 0; tile < 3; ++tile) {
            if (tile >= count) break;
            EACH_OF_QUAD(v) store_real(tile, v, load_real(tile, v) * own + load_real(tile + 3, v) * other);
        }
    }
}

// A total is at least 1, unless all the scores were -inf. Then the sums are 0, and stay so.
VECTOR void normalise(int quads, int count) {
    for (int quad = 0; quad < quads; next_quad(quad)) {
        multiply_quad(count, rough_reciprocal(sfpi::max(row_sum(load_real(OWN, TOTAL)), 0.5f)));
    }
}
