template <class Word>
inline volatile tt_l1_ptr Word* in_l1(uint32_t address) { return reinterpret_cast<volatile tt_l1_ptr Word*>(address); }

// A tile is four faces of 16 by 16, each of which lies row by row.
inline uint32_t position_in_tile(uint32_t row, uint32_t column) {
    return row / 16 * 512 + column / 16 * 256 + row % 16 * 16 + column % 16;
}
