// The columns of each row's first k elements in an order, for any k. A unit of work is one chunk of
// a row. The chunks are sorted, and then each pass merges runs of them in pairs. The passes go back
// and forth between the two halves of a scratch tensor, whose pages are chunks of entries.

// Returns once all workers have called it so many times. The news goes up a binary tree and down.
inline void meet(const Worker& worker, uint32_t times) {
    const uint32_t first = least(2 * worker.number + 1, worker.count), end = least(first + 2, worker.count);
    noc_semaphore_wait_min(worker.counter(0), (end - first) * times);
    if (worker.number) {
        worker.add_to_counter((worker.number - 1) / 2, 0, 1);
        noc_semaphore_wait_min(worker.counter(1), times);
    }
    for (uint32_t child = first; child < end; ++child) worker.add_to_counter(child, 1, 1);
}

struct Run {
    Tensor scratch;
    uint32_t chunk, page, length;

    // Reads so many entries from `start` on, as far as the run has them. `room` takes two chunks.
    const Entry* start_read(uint32_t start, uint32_t count, Entry* room) const {
        publish();
        for (uint32_t at = start, end = least(start + count, length); at < end;) {
            const uint32_t offset = at % chunk, part = least(end - at, chunk - offset);
            const uint64_t remote = scratch.page(page + at / chunk, 8 * chunk) + 8 * offset;
            noc_async_read(remote, address_of(room + start % chunk + at - start), 8 * part);
            at += part;
        }
        return room + start % chunk;
    }
};

// Entries `done` and on of the merge of two runs. A binary search finds where they start in each.
inline void merge_chunk(const Run& a, const Run& b, uint32_t done, Entry* room, Entry* out) {
    const uint32_t chunk = a.chunk;
    uint32_t low = done - least(done, b.length), high = least(done, a.length);
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        const Entry *x = a.start_read(middle, 1, room), *y = b.start_read(done - 1 - middle, 1, room + 2 * chunk);
        await_reads();
        *x <= *y ? low = middle + 1 : high = middle;
    }
    const Entry *x = a.start_read(low, chunk, room), *y = b.start_read(done - low, chunk, room + 2 * chunk);
    await_reads();
    merge(x, x + least(chunk, a.length - low), y, y + least(chunk, b.length - (done - low)), out, chunk);
}

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    if (worker.is_spare()) return;
    const Matrix x(tensors[0], next), result(tensors[1], next);
    const Tensor scratch = tensors[2];
    const Order order(next);
    const uint32_t rows = next(), k = next(), chunk = next();
    const uint32_t chunks = (x.width + chunk - 1) / chunk, wanted = (k + chunk - 1) / chunk, units = rows * chunks;
    Entry *list = entries(worker, chunk), *spare = entries(worker, chunk), *room = entries(worker, 4 * chunk);
    auto save = [&](uint32_t page) {
        publish();
        noc_async_write(address_of(list), scratch.page(page, 8 * chunk), 8 * chunk);
        await_writes();
    };
    for (uint32_t unit = worker.number; unit < units; unit += worker.count) {
        const uint32_t column = unit % chunks * chunk, count = least(chunk, x.width - column);
        Word* words = reinterpret_cast<Word*>(room);
        x.read(unit / chunks, column, count, words);
        for (uint32_t i = 0; i < count; ++i) list[i] = entry(order.key(words[i]), column + i);
        sort(list, spare, count);
        for (uint32_t i = count; i < chunk; ++i) list[i] = NO_ENTRY;
        save(unit);
    }
    // A run is `size` chunks, of which only those that may reach the result are kept.
    for (uint32_t pass = 1, size = 1; size < chunks; ++pass, size *= 2) {
        meet(worker, pass);
        const uint32_t from = (pass - 1) % 2 * units, to = pass % 2 * units;
        for (uint32_t unit = worker.number; unit < units; unit += worker.count) {
            const uint32_t own = unit % chunks % (2 * size), left = chunks - unit % chunks + own;
            if (own >= wanted) continue;
            const uint32_t page = from + unit - own, most = least(size, wanted), first = least(size, left);
            const Run a{scratch, chunk, page, least(most, first) * chunk};
            const Run b{scratch, chunk, page + size, least(most, left - first) * chunk};
            merge_chunk(a, b, own * chunk, room, list);
            if (2 * size < chunks) save(to + unit);
            else write_columns(result, unit / chunks, own * chunk, least(chunk, k - own * chunk), list);
        }
    }
}
