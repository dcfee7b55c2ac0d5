VECTOR void activate() {
#pragma GCC unroll 0
    for (int v = 0; v < 32; ++v) {
        const vFloat x = real(load(0, v));
        store(0, v, bits($activated));
    }
}
