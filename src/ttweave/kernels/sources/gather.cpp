// Takes elements along one axis. A unit of work is a chunk of one row of the result. An index that
// is out of range is taken as the last, so no read leaves the tensor.
void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    if (worker.is_spare()) return;
    const Matrix x(tensors[0], next), index(tensors[1], next), result(tensors[2], next);
    // `step` is the rows of x from one index to the next, or 0 along the last axis. An index that
    // has no columns is one number for a whole row, and may be a tensor of any shape.
    const uint32_t last = next() - 1, step = next(), has_columns = next(), is_resident = next();
    const uint32_t units = next(), chunk = next(), rank = next();
    const uint32_t *sizes = next.list(rank), *x_strides = next.list(rank), *index_strides = next.list(rank);
    const uint32_t chunks = (result.width + chunk - 1) / chunk;
    Table table(x, worker, is_resident);
    Word* words = worker.words(chunk);
    for (uint32_t unit = worker.number; unit < units; unit += worker.count) {
        const uint32_t row = unit / chunks, column = unit % chunks * chunk;
        const uint32_t count = least(chunk, result.width - column);
        const uint32_t first = page_of(row, rank, sizes, x_strides), place = page_of(row, rank, sizes, index_strides);
        if (has_columns) {
            index.read(place, column, count, words);
            for (uint32_t i = 0; i < count; ++i) words[i] = least(words[i], last);
        } else {
            index.fetch(1, words, table.slots, [&](uint32_t) { return index.element(place); });
            *words = least(*words, last);
        }
        if (!step) {
            table.look_up(first, count, words);
        } else if (has_columns) {
            x.fetch(count, words, table.slots, [&](uint32_t i) {
                return x.address(x.row(first + words[i] * step), column + i);
            });
        } else if (x.item_bytes != result.item_bytes) {
            x.read(first + *words * step, column, count, words);
        } else {
            const Faces faces = x.start_read(x.row(first + *words * step), column, count, words);
            await_reads();
            result.start_write(row, column, count, faces);
            await_writes();
            continue;
        }
        result.write(row, column, count, words);
    }
}
