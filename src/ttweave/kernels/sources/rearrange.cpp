// Moves pieces of 16 elements, each of which is one row of a face on both sides. A piece's number in
// the source gives its number in the result, and it is written once for each of the `copies`.
// A unit of work is eight rows of one tile of the source.
constexpr uint32_t LINES = 8;

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    const Matrix x(tensors[0], next), y(tensors[1], next);
    const uint32_t units = next(), rank = next(), copies = next();
    const uint32_t *sizes = next.list(rank), *strides = next.list(rank), *offsets = next.list(copies);
    const uint32_t across = (x.width + 31) / 32, down = (x.height + LINES - 1) / LINES;
    const uint32_t bytes = 16 * x.item_bytes, pieces = x.width / 16, target_pieces = y.width / 16;
    const uint32_t held = address_of(worker.words(2 * LINES * bytes / 4));
    const Tensor source = x.tensor, target = y.tensor;
    for (uint32_t unit = worker.number; unit < units && !worker.is_spare(); unit += worker.count) {
        const uint32_t column = unit % across, top = unit / across % down * LINES;
        const uint32_t first = unit / across / down * x.height + top, lines = least(LINES, x.height - top);
        const Matrix::Row from = x.row(first);
        const uint64_t remote = source.page(from.page + column, 64 * bytes) + from.offset;
        noc_async_read_one_packet(remote, held, LINES * bytes);
        noc_async_read_one_packet(remote + 16 * bytes, held + LINES * bytes, LINES * bytes);
        await_reads();
        for (uint32_t half = 0; half < least(2, pieces - 2 * column); ++half) {
            for (uint32_t line = 0; line < lines; ++line) {
                const uint32_t start = page_of((first + line) * pieces + 2 * column + half, rank, sizes, strides);
                for (uint32_t copy = 0; copy < copies; ++copy) {
                    const uint32_t place = start + offsets[copy], piece = place % target_pieces;
                    const Matrix::Row to = y.row(place / target_pieces);
                    const uint64_t tile = target.page(to.page + piece / 2, 64 * bytes);
                    noc_async_write_one_packet(held + (half * LINES + line) * bytes, tile + to.offset + piece % 2 * 16 * bytes, bytes);
                }
            }
        }
        await_writes();
    }
}
