$strips
// A unit of work is four rows, which are moved as strips. The writer first brings the weight and the
// bias. They are row-major, and land as they are.
constexpr bool reads = $reads;
enum : uint32_t { ROWS, WEIGHT, BIAS, STATS, RESULT };

void kernel_main() {
    Arguments next;
    const uint32_t tensor_count = next();
    const Tensor* tensors = next.list<Tensor>(tensor_count);
    const Share share(next);
    const uint32_t width = next(), quads = next(), faces = width / 16, pages = (width + 1023) / 1024;
    for (uint32_t buffer = WEIGHT; buffer + 1 < tensor_count && !reads; ++buffer) {
        noc_async_read(tensors[buffer].page(0, 2 * width), get_write_ptr(buffer), 2 * width);
        noc_async_read_barrier();
        cb_push_back(buffer, pages);
    }
    const Tensor tensor = tensors[reads ? 0 : tensor_count - 1];
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const uint32_t quad = unit % quads, page = (unit / quads * ((quads + 7) / 8) + quad / 8) * (width / 32);
        for (uint32_t face = 0; face < faces; face += 16) {
            const uint32_t count = faces - face < 16 ? faces - face : 16;
            transfer_strip(reads, tensor, 2048, page + face / 2, quad, count, open_page(reads, reads ? ROWS : RESULT));
            await_transfers(reads);
            close_page(reads, reads ? ROWS : RESULT);
        }
    }
}
