// The face of a bfloat16 matrix in tiles that has 16 rows from 16 * `band`, and a `strip` of columns.
inline uint64_t face_address(Tensor x, uint32_t band, uint32_t strip, uint32_t strips) {
    return x.page(band / 2 * ((strips + 1) / 2) + strip / 2, 2048) + band % 2 * 1024 + strip % 2 * 512;
}
