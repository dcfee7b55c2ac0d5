$faces
$depthwise

// There is a sum for each pixel of a padded line, of which the result takes every `across`th.
void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Share share(next);
    const Job job = *next.list<Job>(1);
    const Tensor y = tensors[2 + job.has_bias];
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const Band band(unit, job);
        cb_wait_front(RESULT, job.tiles);
        uint32_t start = get_read_ptr(RESULT), pixel = (band.image * job.lines + band.first) * job.line;
        uint64_t face = face_address(y, pixel / 16, band.strip, job.strips);
        for (uint32_t line = 0; line < band.lines; ++line, start += job.pitch * PIXEL) {
            for (uint32_t local = start, end = pixel + job.line; pixel < end;) {
                const uint32_t count = job.across > 1 ? 1 : std::min(end - pixel, 16 - pixel % 16);
                noc_async_write_one_packet(local, face + pixel % 16 * PIXEL, count * PIXEL);
                local += count * job.across * PIXEL, pixel += count;
                if (pixel % 16 == 0) face = face_address(y, pixel / 16, band.strip, job.strips);
            }
        }
        noc_async_write_barrier();
        cb_pop_front(RESULT, job.tiles);
    }
}
