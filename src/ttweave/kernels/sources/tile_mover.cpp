// Moves one tile of each operand for each unit of work. Of a tile that is broadcast, only the
// pieces with its first row or column are read.
constexpr bool reads = $reads;

struct Operand {
    uint32_t tensor, tile_bytes, pieces, piece_bytes, piece_stride, strides[6];
};

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Share share(next);
    const uint32_t rank = next(), count = next();
    const uint32_t* sizes = next.list(rank);
    const Operand* operands = next.list<Operand>(count);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        for (const Operand* x = operands; x < operands + count; ++x) {
            const uint32_t page = page_of(unit, rank, sizes, x->strides);
            const uint64_t remote = tensors[x->tensor].page(page, x->tile_bytes);
            const uint32_t local = open_page(reads, x->tensor);
            for (uint32_t piece = 0, at = 0; piece < x->pieces; ++piece, at += x->piece_stride) {
                transfer(reads, remote + at, local + at, x->piece_bytes);
            }
        }
        await_transfers(reads);
        for (const Operand* x = operands; x < operands + count; ++x) close_page(reads, x->tensor);
    }
}
