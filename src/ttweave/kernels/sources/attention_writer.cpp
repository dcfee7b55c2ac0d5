$views
$attention

constexpr uint32_t WHOLE_TILE = 4096;

// A member of a team hands its statistics and sums to the first, which has a place for each.
inline void send_part(const Job& job) {
    const uint64_t leader = core_address(job.core() - job.member(), job.grid_columns);
    const uint32_t place = get_write_ptr(PARTS) + (job.member() - 1) * (1 + job.width) * WHOLE_TILE;
    const uint32_t bytes = job.tokens > 16 ? WHOLE_TILE : WHOLE_TILE / 2;
    for (uint32_t n = 0; n <= job.width; ++n) {
        noc_async_write(open_page(false, SENT), leader + place + n * WHOLE_TILE, bytes);
        noc_async_write_barrier();
        close_page(false, SENT);
    }
    noc_semaphore_inc(leader + get_semaphore(0), 1);
    noc_async_atomic_barrier();
}

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Job& job = *next.list<Job>(1);
    const View& result = *next.list<View>(1);
    const Tensor target = tensors[result.tensor];
    if (job.member()) return send_part(job);
    if (job.team > 1) {
        noc_semaphore_wait_min(in_l1<uint32_t>(get_semaphore(0)), job.team - 1);
        cb_push_back(PARTS, (job.team - 1) * (1 + job.width));
    }
    for (uint32_t turn = 0; job.unit(turn) < job.units; ++turn) {
        const Unit unit(job, job.unit(turn));
        for (uint32_t number = 0; number < job.height; ++number) {
            const Queries own(job, unit, number);
            for (uint32_t k = 0; k < job.width; ++k) {
                const uint32_t local = open_page(false, RESULT);
                if (result.in_whole_tiles) {
                    transfer_tiles(false, target, result.page(unit.batch, own.head, own.token) + k, 1, local);
                }
                for (uint32_t row = 0; row < own.rows && !result.in_whole_tiles; ++row) {
                    const uint32_t token = own.token + row, from = local + half_row_offset(row);
                    const uint64_t remote = target.page(result.page(unit.batch, own.head, token) + k, HALF_TILE) +
                                            half_row_offset(result.row(unit.batch, own.head, token));
                    noc_async_write_one_packet(from, remote, HALF_FACE_ROW);
                    noc_async_write_one_packet(from + HALF_FACE, remote + HALF_FACE, HALF_FACE_ROW);
                }
                noc_async_write_barrier();
                close_page(false, RESULT);
            }
        }
    }
}
