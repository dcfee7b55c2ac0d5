// Finds each value's place among the edges of its row, or of the only row, by binary search. A unit
// of work is a chunk of values, which take their steps together so that remote reads overlap.
void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    if (worker.is_spare()) return;
    const Matrix edges(tensors[0], next), values(tensors[1], next), result(tensors[2], next);
    // The search goes right at a NaN: it is last as a value, and first as an edge.
    const Order value_order(next), edge_order(next);
    const uint32_t right = next(), is_shared = next(), is_resident = next(), units = next(), chunk = next();
    const uint32_t chunks = (values.width + chunk - 1) / chunk, size = edges.width;
    Table table(edges, worker, is_resident);
    Word *keys = worker.words(chunk), *low = worker.words(chunk), *high = worker.words(chunk);
    Word* probes = worker.words(chunk);
    for (uint32_t unit = worker.number; unit < units; unit += worker.count) {
        const uint32_t row = unit / chunks, column = unit % chunks * chunk;
        const uint32_t count = least(chunk, values.width - column);
        values.read(row, column, count, keys);
        for (uint32_t i = 0; i < count; ++i) keys[i] = value_order.key(keys[i]), low[i] = 0, high[i] = size;
        for (uint32_t left = size; left; left /= 2) {
            for (uint32_t i = 0; i < count; ++i) probes[i] = least((low[i] + high[i]) / 2, size - 1);
            table.look_up(is_shared ? 0 : row, count, probes);
            for (uint32_t i = 0; i < count; ++i) {
                if (low[i] == high[i]) continue;
                const uint32_t edge = edge_order.key(probes[i]), middle = (low[i] + high[i]) / 2;
                edge < keys[i] || (right && edge == keys[i]) ? low[i] = middle + 1 : high[i] = middle;
            }
        }
        result.write(row, column, count, low);
    }
}
