// A data mover's first arguments say where each tensor is: the inputs, and then the results.
struct Tensor {
    uint32_t address, in_dram;
    uint64_t page(uint32_t index, uint32_t page_bytes) const {
        if (in_dram) return InterleavedAddrGen<true>{address, page_bytes}.get_noc_addr(index);
        return InterleavedAddrGen<false>{address, page_bytes}.get_noc_addr(index);
    }
};

inline const Tensor* read_tensors(Arguments& next) { return next.list<Tensor>(next()); }

// One source serves as the reader, which fills a circular buffer, and as the writer, which empties it.
inline uint32_t open_page(bool reads, uint32_t buffer) {
    reads ? cb_reserve_back(buffer, 1) : cb_wait_front(buffer, 1);
    return reads ? get_write_ptr(buffer) : get_read_ptr(buffer);
}

inline void transfer(bool reads, uint64_t remote, uint32_t local, uint32_t bytes) {
    reads ? noc_async_read(remote, local, bytes) : noc_async_write(local, remote, bytes);
}

// For up to a tile of float32.
inline void transfer_packet(bool reads, uint64_t remote, uint32_t local, uint32_t bytes) {
    reads ? noc_async_read_one_packet(remote, local, bytes) : noc_async_write_one_packet(local, remote, bytes);
}

inline void await_transfers(bool reads) {
    reads ? noc_async_read_barrier() : noc_async_write_barrier();
}

inline void close_page(bool reads, uint32_t buffer) {
    reads ? cb_push_back(buffer, 1) : cb_pop_front(buffer, 1);
}

// The start of the L1 of the core with this number, counting row by row.
inline uint64_t core_address(uint32_t core, uint32_t columns) {
    return get_noc_addr(worker_logical_col_to_virtual_col[core % columns],
                        worker_logical_row_to_virtual_row[core / columns], 0);
}

// The page that a unit of work stands for. The axes are given from the innermost out.
inline uint32_t page_of(uint32_t unit, uint32_t rank, const uint32_t* sizes, const uint32_t* strides) {
    uint32_t page = 0;
    for (uint32_t axis = 0; axis < rank; unit /= sizes[axis++]) {
        page += unit % sizes[axis] * strides[axis];
    }
    return page;
}
