// A unit of work is a block of the result, whose sums stay in the registers over the whole inner axis.
// Each column has a sum for each of the `weights`: one, or two if the first gates the second.
enum : uint32_t { LEFT, RIGHT, EXTRAS, RESULT };

struct Job {
    uint32_t inner, depth, block_rows, block_columns, weights, has_bias, has_residual;

    uint32_t sums_across() const { return block_columns * weights; }
    uint32_t step(uint32_t start) const { return inner - start < depth ? inner - start : depth; }
};
