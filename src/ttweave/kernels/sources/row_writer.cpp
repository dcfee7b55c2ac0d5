$views
// Fills the heads of a target: first with whole tiles, if it `copies`, and then with so many rows,
// each at its position. A unit of work is one column of tiles of one head, and of that the rows or
// the tiles whose number leaves one remainder. So a later row always replaces an earlier one.
constexpr uint32_t BATCH = 32, POSITIONS = 1024;

struct Job {
    uint32_t batches, heads, width, height, parts, item_bytes, copies, rows, has_positions, batch_positions;
    View target, whole, source;
};

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    if (worker.is_spare()) return;
    Matrix places(Tensor{}, next);
    const Job& job = *next.list<Job>(1);
    places.tensor = tensors[job.has_positions];
    const uint32_t tile_bytes = 1024 * job.item_bytes, face_bytes = tile_bytes / 4, row_bytes = tile_bytes / 64;
    const uint32_t staging = address_of(worker.words(4096)), shift = job.copies ? 5 : 0;
    Word* const positions = worker.words(POSITIONS + 32);
    const Tensor target = tensors[job.target.tensor], whole = tensors[job.whole.tensor], source = tensors[job.source.tensor];
    const uint32_t units = job.batches * job.heads * job.width * job.parts;
    for (uint32_t unit = worker.number; unit < units; unit += worker.count) {
        const uint32_t part = unit % job.parts, column = unit / job.parts % job.width;
        const uint32_t line = unit / job.parts / job.width, batch = line / job.heads, head = line % job.heads;
        const uint32_t step = 32 * job.parts, room = 16384 / tile_bytes;
        for (uint32_t first = 32 * part; first < job.height && job.copies; first += room * step) {
            for (const bool reads : {true, false}) {
                for (uint32_t n = 0, row = first; n < room && row < job.height; ++n, row += step) {
                    const uint32_t page = (reads ? job.whole : job.target).page(batch, head, row) + column;
                    transfer(reads, (reads ? whole : target).page(page, tile_bytes), staging + n * tile_bytes, tile_bytes);
                }
                await_transfers(reads);
            }
        }

        uint32_t landed[BATCH], wanted[BATCH], count = 0;
        auto flush = [&] {
            await_reads();
            for (uint32_t n = 0; n < count; ++n) {
                const uint64_t remote = target.page(job.target.page(batch, head, wanted[n]) + column, tile_bytes) +
                                        position_in_tile(wanted[n] % 32, 0) * job.item_bytes;
                noc_async_write_one_packet(landed[n], remote, row_bytes);
                noc_async_write_one_packet(landed[n] + 128, remote + face_bytes, row_bytes);
            }
            await_writes();
            count = 0;
        };
        for (uint32_t row = 0; row < job.rows; ++row) {
            if (job.has_positions && row % POSITIONS == 0) {
                places.read(batch * job.batch_positions, row, least(POSITIONS, job.rows - row), positions);
            }
            const uint32_t position = job.has_positions ? positions[row % POSITIONS] : row;
            if (position >= job.height || (position >> shift) % job.parts != part) continue;
            const uint32_t offset = position_in_tile(job.source.row(batch, head, row) % 32, 0) * job.item_bytes;
            const uint64_t remote = source.page(job.source.page(batch, head, row) + column, tile_bytes) + offset;
            landed[count] = staging + 256 * count + offset % 64;
            noc_async_read_one_packet(remote, landed[count], row_bytes);
            noc_async_read_one_packet(remote + face_bytes, landed[count] + 128, row_bytes);
            wanted[count++] = position;
            if (count == BATCH) flush();
        }
        if (count) flush();
    }
}
