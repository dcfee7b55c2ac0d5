// Writes or combines updates along one axis, in order. A unit of work is a block of the result: a
// span of that axis, by 32 columns if it is not the last. Its worker holds the block in L1, and
// goes through all the indices that could hit it. One that is out of range hits no block.
enum Combiner : uint32_t { OVERWRITE, SUM, PRODUCT, EXTREME };

struct Block {
    uint32_t combiner;
    Order order;  // for EXTREME, the element that goes first stays
    Word* words;
    uint32_t start, length;

    [[gnu::noinline]] uint32_t combined(uint32_t old, uint32_t update) const {
        if (combiner == EXTREME) return order.key(update) < order.key(old) ? update : old;
        if (!order.is_float()) return combiner == SUM ? old + update : old * update;
        const float a = __builtin_bit_cast(float, old), b = __builtin_bit_cast(float, update);
        return __builtin_bit_cast(uint32_t, combiner == SUM ? a + b : a * b);
    }

    bool holds(uint32_t index) const { return index - start < length; }

    void update(uint32_t position, uint32_t value) const {
        words[position] = combiner == OVERWRITE ? value : combined(words[position], value);
    }

    // bfloat16 is combined in float32, and rounded once, to even.
    void round(uint32_t count, const Matrix& result) const {
        if (result.item_bytes == 4 || (combiner != SUM && combiner != PRODUCT)) return;
        for (Word* word = words; word < words + count; ++word) *word += 0x7FFF + (*word >> 16 & 1);
    }
};

// Reads 32 columns of each of so many rows.
template <class Number>
void read_rows(const Matrix& matrix, uint32_t rows, uint32_t column, Word* words, Number number) {
    const uint32_t count = least(32, matrix.width - column);
    for (uint32_t i = 0; i < rows; ++i) matrix.start_read(matrix.row(number(i)), column, count, words + 32 * i);
    await_reads();
    if (matrix.item_bytes == 4) return;
    for (uint32_t i = 0; i < rows; ++i) matrix.widen(matrix.row(number(i)), count, words + 32 * i);
}

void kernel_main() {
    constexpr uint32_t CHUNK = 1024, ROWS = CHUNK / 32;
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    if (worker.is_spare()) return;
    const Matrix x(tensors[0], next), index(tensors[1], next), updates(tensors[2], next), result(tensors[3], next);
    Block block{next(), Order(next), nullptr, 0, 0};
    // `step` is the rows from one place on the axis to the next, or 0 if it is the last axis. An
    // index that `is_listed` has that axis last, and none of the later ones. If it `is_shared`, it
    // has none of the earlier ones either. Any other has the shape of the updates.
    const uint32_t size = next(), total = next(), step = next(), is_listed = next(), is_shared = next();
    const uint32_t units = next(), span = next(), spans = (size + span - 1) / span;
    Word *indices = worker.words(CHUNK), *values = worker.words(CHUNK), *hits = worker.words(ROWS);
    block.words = worker.words(step ? 32 * span : span);
    for (uint32_t unit = worker.number; unit < units; unit += worker.count) {
        block.start = unit % spans * span, block.length = least(span, size - block.start);
        const Block own = block;
        if (!step) {
            const uint32_t row = unit / spans;
            x.read(row, own.start, own.length, own.words);
            for (uint32_t done = 0; done < total; done += CHUNK) {
                const uint32_t count = least(CHUNK, total - done);
                index.read(is_shared ? 0 : row, done, count, indices);
                updates.read(row, done, count, values);
                for (uint32_t i = 0; i < count; ++i) {
                    if (own.holds(indices[i])) own.update(indices[i] - own.start, values[i]);
                }
            }
            own.round(own.length, result);
            result.write(row, own.start, own.length, own.words);
            continue;
        }
        const uint32_t across = (x.width + 31) / 32, line = unit / spans / across, outer = line / step;
        const uint32_t column = unit / spans % across * 32, width = least(32, x.width - column);
        auto block_row = [&](uint32_t i) { return (outer * size + own.start + i) * step + line % step; };
        auto update_row = [&](uint32_t i) { return (outer * total + i) * step + line % step; };
        read_rows(x, own.length, column, own.words, block_row);
        for (uint32_t done = 0; is_listed && done < total; done += CHUNK) {
            const uint32_t count = least(CHUNK, total - done);
            index.read(is_shared ? 0 : outer, done, count, indices);
            for (uint32_t i = 0; i < count;) {
                uint32_t found = 0;
                for (; i < count && found < ROWS; ++i) {
                    if (own.holds(indices[i])) hits[found++] = i;
                }
                read_rows(updates, found, column, values, [&](uint32_t hit) { return update_row(done + hits[hit]); });
                for (uint32_t hit = 0; hit < found; ++hit) {
                    const uint32_t first = 32 * (indices[hits[hit]] - own.start);
                    for (uint32_t c = 0; c < width; ++c) own.update(first + c, values[32 * hit + c]);
                }
            }
        }
        for (uint32_t done = 0; !is_listed && done < total; done += ROWS) {
            const uint32_t count = least(ROWS, total - done);
            auto number = [&](uint32_t i) { return update_row(done + i); };
            read_rows(index, count, column, indices, number);
            read_rows(updates, count, column, values, number);
            for (uint32_t first = 0; first < 32 * count; first += 32) {
                for (uint32_t c = 0; c < width; ++c) {
                    const uint32_t place = indices[first + c];
                    if (own.holds(place)) own.update(32 * (place - own.start) + c, values[first + c]);
                }
            }
        }
        own.round(32 * own.length, result);
        for (uint32_t i = 0; i < own.length; ++i) {
            result.start_write(block_row(i), column, width, result.narrow(width, own.words + 32 * i));
        }
        await_writes();
    }
}
