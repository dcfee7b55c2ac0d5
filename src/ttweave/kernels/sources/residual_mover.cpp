// Moves a core's block of tiles for each operand in turn. An operand that is sharded is the memory
// of its circular buffer, and so does not move.
constexpr bool reads = $reads;

$block

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Block block(next);
    const uint32_t first = reads ? 0 : 2, end = reads ? 2 : 3, sharded = next();
    uint32_t moving = 0;
    for (uint32_t x = first; x < end; ++x) {
        if (!(sharded >> x & 1)) moving |= 1 << x;
        else if (reads) cb_push_back(x, block.count);
    }
    for (uint32_t done = 0, column = 0, page = block.first; moving && done < block.count; done += STEP) {
        const uint32_t count = std::min(STEP, block.count - done);
        uint32_t pages[STEP];
        for (uint32_t n = 0; n < count; ++n) {
            pages[n] = page + column;
            if (++column == block.width) column = 0, page += block.pitch;
        }
        for (uint32_t x = first; x < end; ++x) {
            if (!(moving >> x & 1)) continue;
            reads ? cb_reserve_back(x, count) : cb_wait_front(x, count);
            const uint32_t local = reads ? get_write_ptr(x) : get_read_ptr(x);
            const Tensor tensor = tensors[x];
            for (uint32_t n = 0; n < count; ++n) transfer(reads, tensor.page(pages[n], 2048), local + n * 2048, 2048);
        }
        await_transfers(reads);
        for (uint32_t x = first; x < end; ++x) {
            if (moving >> x & 1) reads ? cb_push_back(x, count) : cb_pop_front(x, count);
        }
    }
}
