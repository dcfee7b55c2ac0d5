// Moves a strip: the same four rows of so many faces, from the tile at `page` on.
inline void transfer_strip(bool reads, Tensor tensor, uint32_t tile_bytes, uint32_t page, uint32_t quad,
                           uint32_t faces, uint32_t local) {
    const uint32_t bytes = tile_bytes / 16, within = (quad % 4 + quad % 8 / 4 * 8) * bytes;
    for (uint32_t face = 0; face < faces; face += 2, local += 2 * bytes) {
        const uint64_t remote = tensor.page(page++, tile_bytes) + within;
        transfer_packet(reads, remote, local, bytes);
        if (face + 1 < faces) transfer_packet(reads, remote + 4 * bytes, local + bytes, bytes);
    }
}
