// Reads the tiles of a view, which takes whole tiles of a tensor in another order.
void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Share share(next);
    const uint32_t start = next(), rank = next();
    const uint32_t *sizes = next.list(rank), *strides = next.list(rank);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const uint32_t page = start + page_of(unit, rank, sizes, strides);
        noc_async_read(tensors[0].page(page, 4096), open_page(true, 0), 4096);
        noc_async_read_barrier();
        close_page(true, 0);
    }
}
