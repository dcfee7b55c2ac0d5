// A page of each result holds two tiles of digits, where a float32 tensor has one tile.
void kernel_main() {
    Arguments next;
    const uint32_t count = next();
    const Tensor* tensors = next.list<Tensor>(count);
    const Share share(next);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        for (const Tensor* result = tensors + 1; result < tensors + count; ++result) {
            cb_wait_front(1, 2);
            noc_async_write(get_read_ptr(1), result->page(unit, 4096), 4096);
            noc_async_write_barrier();
            cb_pop_front(1, 2);
        }
    }
}
