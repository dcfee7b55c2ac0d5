VECTOR void scale_first_row(int32_t scale) {
    for (int v : {0, 1, 8, 9}) store(0, v, bits(round_to_bfloat16(real(load(0, v)) * real(vInt(scale)))));
}
