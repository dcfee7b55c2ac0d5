// Reads the tiles of one column that hold a segment's rows, and clears the other rows in them.
// Before that it makes the left factor, whose first row is ones.
$tiles

$segment

// Rows of one half of a tile, in both of its faces.
inline void clear_half(uint32_t zeros, uint32_t half, int from, int to) {
    from = std::max(from, 0), to = std::min(to, 16);
    for (uint32_t face = 0; face < 2 && from < to; ++face) {
        noc_async_read(get_noc_addr(zeros), half + face * 512 + from * 32, (to - from) * 32);
    }
}

inline void clear(uint32_t zeros, uint32_t tile, int from, int to) {
    clear_half(zeros, tile, from, to);
    clear_half(zeros, tile + 1024, from - 16, to - 16);
}

void kernel_main() {
    Arguments next;
    const Tensor x = read_tensors(next)[0];
    const Share share(next);
    const uint32_t length = next(), across = next();
    const uint32_t factor = open_page(true, ONES), zeros = factor + 1024;
    for (uint32_t word = 0; word < 8; ++word) {
        in_l1<uint32_t>(factor)[word] = in_l1<uint32_t>(factor + 512)[word] = 0x3F803F80;
    }
#pragma GCC unroll 16
    for (uint32_t word = 0; word < 128; ++word) in_l1<uint32_t>(zeros)[word] = 0;
    invalidate_l1_cache();
    close_page(true, ONES);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const Segment segment(unit / across, length);
        for (uint32_t band = segment.first; band < segment.end; band += STEP) {
            const uint32_t count = std::min(STEP, segment.end - band);
            cb_reserve_back(ROWS, STEP);
            const uint32_t local = get_write_ptr(ROWS);
            for (uint32_t n = 0; n < count; ++n) {
                noc_async_read_one_packet(x.page((band + n) * across + unit % across, 2048), local + n * 2048, 2048);
            }
            noc_async_read_barrier();
            if (band == segment.first) clear(zeros, local, 0, segment.top % 32);
            if (band + count == segment.end) {
                clear(zeros, local + (count - 1) * 2048, (segment.top + length - 1) % 32 + 1, 32);
            }
            noc_async_read_barrier();
            cb_push_back(ROWS, STEP);
        }
    }
}
