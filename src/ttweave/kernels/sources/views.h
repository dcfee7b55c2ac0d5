$tiles
// Where the heads of a tensor lie in a tiled matrix: the row and the first column of each token of
// each head. In a projection they lie side by side, and a token's heads may stand for tokens.
struct View {
    uint32_t tensor, tiles_across, batch_rows, head_rows, token_rows;
    uint32_t first_column, head_columns, token_columns;
    uint32_t in_whole_tiles;  // whether 32 tokens of a head are a row of the matrix's tiles

    uint32_t row(uint32_t batch, uint32_t head, uint32_t token) const {
        return batch * batch_rows + head * head_rows + token * token_rows;
    }

    uint32_t page(uint32_t batch, uint32_t head, uint32_t token) const {
        const uint32_t column = first_column + head * head_columns + token * token_columns;
        return row(batch, head, token) / 32 * tiles_across + column / 32;
    }
};

constexpr uint32_t HALF_TILE = 2048, HALF_FACE = 512, HALF_FACE_ROW = 32;  // bytes, in bfloat16

inline uint32_t half_row_offset(uint32_t row) { return 2 * position_in_tile(row % 32, 0); }

[[gnu::noinline]] inline void transfer_tiles(bool reads, Tensor tensor, uint32_t page, uint32_t count,
                                             uint32_t local, uint32_t local_step = HALF_TILE) {
    for (; count--; local += local_step) transfer_packet(reads, tensor.page(page++, HALF_TILE), local, HALF_TILE);
}

// Reads the first row of a tile into the first row of a page.
inline void read_first_row(Tensor tensor, uint32_t page, uint32_t local, uint32_t pitch = HALF_FACE) {
    const uint64_t remote = tensor.page(page, HALF_TILE);
    noc_async_read_one_packet(remote, local, HALF_FACE_ROW);
    noc_async_read_one_packet(remote + HALF_FACE, local + pitch, HALF_FACE_ROW);
}

inline void copy_face_row(uint32_t from, uint32_t to) {
#pragma GCC unroll 8
    for (uint32_t n = 0; n < 8; ++n) in_l1<uint32_t>(to)[n] = in_l1<uint32_t>(from)[n];
}

// Fills so many rows of a page with the first row of a tile.
[[gnu::noinline]] inline void read_repeated_row(Tensor tensor, uint32_t page, uint32_t local, uint32_t rows) {
    read_first_row(tensor, page, local);
    noc_async_read_barrier();
    invalidate_l1_cache();
    for (uint32_t face = local; face <= local + HALF_FACE; face += HALF_FACE) {
        uint32_t words[8];
#pragma GCC unroll 8
        for (uint32_t n = 0; n < 8; ++n) words[n] = in_l1<uint32_t>(face)[n];
        for (uint32_t row = 1; row < rows; ++row) {
#pragma GCC unroll 8
            for (uint32_t n = 0; n < 8; ++n) in_l1<uint32_t>(face + half_row_offset(row))[n] = words[n];
        }
    }
}
