// Copies the rows of a tensor in tiles to one whose matrices have another height. A unit of work is
// a run of tiles in one band of the source. It is read whole, and written in pieces of rows that lie
// in one face on both sides, since a write needs less alignment than a read from DRAM.
void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    const Matrix x(tensors[0], next), y(tensors[1], next);
    const uint32_t bands = next(), run = next();
    const uint32_t across = (x.width + 31) / 32, down = (x.height + 31) / 32, runs = (across + run - 1) / run;
    const uint32_t line_bytes = 16 * x.item_bytes, face_bytes = 16 * line_bytes, tile_bytes = 4 * face_bytes;
    const uint32_t held = address_of(worker.words(run * tile_bytes / 4));
    const Tensor source = x.tensor, target = y.tensor;
    for (uint32_t unit = worker.number; unit < bands * runs && !worker.is_spare(); unit += worker.count) {
        const uint32_t band = unit / runs, column = unit % runs * run, count = least(run, across - column);
        for (uint32_t n = 0; n < count; ++n) {
            noc_async_read_one_packet(source.page(band * across + column + n, tile_bytes), held + n * tile_bytes, tile_bytes);
        }
        await_reads();
        const uint32_t top = band % down * 32, first = band / down * x.height + top;
        for (uint32_t line = 0, end = least(32, x.height - top); line < end;) {
            const uint32_t place = (first + line) % y.height;
            const uint32_t lines = least(least(end - line, y.height - place), 16 - std::max(line % 16, place % 16));
            const Matrix::Row row = y.row(first + line);
            uint32_t local = held + line / 16 * 2 * face_bytes + line % 16 * line_bytes;
            for (uint32_t n = 0; n < count; ++n, local += tile_bytes) {
                const uint64_t remote = target.page(row.page + column + n, tile_bytes) + row.offset;
                noc_async_write_one_packet(local, remote, lines * line_bytes);
                noc_async_write_one_packet(local + face_bytes, remote + face_bytes, lines * line_bytes);
            }
            line += lines;
        }
        await_writes();
    }
}
