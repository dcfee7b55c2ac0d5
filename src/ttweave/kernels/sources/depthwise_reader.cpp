$tiles
$faces
$depthwise

// Fills L1 with a word, by doubling what it has.
inline void fill(uint32_t start, uint32_t bytes, uint32_t word) {
#pragma GCC unroll 16
    for (uint32_t n = 0; n < 64; ++n) in_l1<uint32_t>(start)[n] = word;
    invalidate_l1_cache();
    for (uint32_t done = 256; done < bytes; done *= 2) {
        noc_async_read(get_noc_addr(start), start + done, std::min(done, bytes - done));
        noc_async_read_barrier();
    }
}

// Whole faces land in a staging area, since a read from DRAM cannot start at any pixel.
void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Share share(next);
    const Job job = *next.list<Job>(1);
    const uint32_t line_bytes = job.width * PIXEL, zeros = (get_write_ptr(STAGING) + 63) / 64 * 64;
    const uint32_t staging = zeros + (line_bytes + FACE - 1) / FACE * FACE;
    const uint64_t here = get_noc_addr(0);
    fill(zeros, line_bytes, 0);
    fill(open_page(true, ONES), TILE, 0x3F803F80);
    close_page(true, ONES);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const Band band(unit, job);
        const int top = band.first * job.down - job.top, end = top + (band.lines - 1) * job.down + job.reach;
        const uint32_t base = band.image * job.height;
        auto pixel = [&](int line) { return (base + std::min<int>(std::max(line, 0), job.height)) * job.width; };
        const uint32_t first = pixel(top) / 16, last = (pixel(end) + 15) / 16;
        for (uint32_t face = first; face < last; ++face) {
            const uint64_t remote = face_address(tensors[0], face, band.strip, job.strips);
            noc_async_read_one_packet(remote, staging + (face - first) * FACE, FACE);
        }
        // The unpacker takes the row that it broadcasts from two faces, so each has the gains.
        cb_reserve_back(GAINS, job.gain_pages);
        uint32_t gains = get_write_ptr(GAINS);
        for (uint32_t n = 0; n < (job.taps + 15) / 16 + job.has_bias; ++n, gains += 2 * FACE) {
            const bool is_bias = 16 * n >= job.taps;
            const uint64_t remote = face_address(tensors[1 + is_bias], is_bias ? 0 : n, band.strip, job.strips);
            const uint32_t bytes = is_bias ? PIXEL : std::min<uint32_t>(job.taps - 16 * n, 16) * PIXEL;
            noc_async_read_one_packet(remote, gains, bytes);
            noc_async_read_one_packet(remote, gains + FACE, bytes);
        }
        cb_reserve_back(IMAGE, job.image_pages);
        const uint32_t image = get_write_ptr(IMAGE);
        // The buffer holds two units, and nothing overwrites the padding at the ends of their lines.
        if (unit < 2 * share.cores) fill(image, job.image_pages * PIXEL, 0);
        noc_async_read_barrier();
        uint32_t plane = 0, start = image + job.left * PIXEL;
        for (int line = top; line < end; ++line) {
            const bool is_inside = uint32_t(line) < job.height;
            const uint32_t from = is_inside ? staging + (base + line) * line_bytes - first * FACE : zeros;
            noc_async_read(here + from, start + plane * job.plane * PIXEL, line_bytes);
            if (++plane == job.down) plane = 0, start += job.pitch * PIXEL;
        }
        noc_async_read_barrier();
        cb_push_back(GAINS, job.gain_pages);
        cb_push_back(IMAGE, job.image_pages);
    }
}
