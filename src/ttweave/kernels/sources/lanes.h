// The vector unit works on 32 lanes: 4 rows of 8. A tile is 32 such vectors, and vector v has the
// even or odd columns (bit 0) of 4 rows (bits 1 and 2) of one of the tile's four faces (bits 3, 4).
//
// Conditions only ever test the sign of an integer, or whether it is zero. The unit compares by
// subtracting, which is wrong for infinities and for integers that are far apart.

VECTOR vInt bits(vFloat x) { return as<vInt>(x); }

VECTOR vFloat real(vInt x) { return as<vFloat>(x); }

// A logical shift: to the left, or to the right if the amount is negative.
template <class Amount>
VECTOR vInt shifted(vInt x, Amount amount) { return as<vInt>(shft(as<vUInt>(x), amount)); }

VECTOR vInt load(int tile, int vector) { return as<vInt>(vUInt(dst_reg[tile * 32 + vector])); }

VECTOR void store(int tile, int vector, vInt x) { dst_reg[tile * 32 + vector] = as<vUInt>(x); }

// The tile SCRATCH holds what does not fit the unit's eight registers. Its first six vectors
// belong to the functions in these files: 0 and 1 to those that call no other which keeps any.
VECTOR void keep(int slot, vInt x) { store(SCRATCH, slot, x); }

VECTOR vInt kept(int slot) { return load(SCRATCH, slot); }

// bfloat16 passes the unpacker and the packer as a 16-bit integer, since they would lose its NaNs.
VECTOR vFloat from_bfloat16(vInt x) { return real(shifted(x, 16)); }

VECTOR void store_bfloat16(int tile, int vector, vFloat x) {
    dst_reg[tile * 32 + vector].mode<sfpi::DataLayout::HI16>() = as<vUInt16>(x);
}

VECTOR vInt rotated(vInt x, int lanes) {
    for (int step = 0; step < lanes; ++step) x = vInt(subvec_shflror1(x));
    return x;
}

// The column of each lane in its face.
VECTOR vInt column_in_face(int vector) { return (vInt(vConstTileId) & 14) + (vector & 1); }

// Each row's first lane, in all of its lanes.
VECTOR vInt first_column(vInt x) {
    v_if (column_in_face(0) != 0) { x = 0; } v_endif;
    x = x | rotated(x, 1);
    x = x | rotated(x, 2);
    return x | rotated(x, 4);
}

// The first row, in all four. The transposition also moves the unit's other registers, so nothing
// else may be live.
VECTOR vInt first_row(vInt x) {
    vInt b = x, c = x, d = x;
    subvec_transp(x, b, c, d);
    return x;
}

// Broadcasts within a tile. Afterwards, vector `v & mask` stands for vector v.
template <bool rows, bool columns>
VECTOR void spread(int tile, int mask) {
    int vector = 0;
    do {
        vInt x = load(tile, vector);
        if constexpr (rows) x = first_row(x);
        if constexpr (columns) x = first_column(x);
        store(tile, vector, x);
        vector = (vector - mask) & mask;
    } while (vector);
}

VECTOR vInt choose(vInt condition, vInt a, vInt b) {
    v_if (condition != 0) { b = a; } v_endif;
    return b;
}

VECTOR vFloat choose_float(vInt condition, vFloat a, vFloat b) {
    return real(choose(condition, bits(a), bits(b)));
}

// Vector v of a strip, with `neutral` in the lanes that lie past the row's last column.
VECTOR vInt within(vInt x, int v, int columns, uint32_t neutral) {
    if (const int left = columns - v / 2 * 16; left < 16) {
        v_if (column_in_face(v) - left >= 0) { x = vInt(neutral); } v_endif;
    }
    return x;
}

VECTOR vFloat load_real(int tile, int vector) { return real(load(tile, vector)); }

VECTOR void store_real(int tile, int vector, vFloat x) { store(tile, vector, bits(x)); }

// Adds an even count to the number of every vector that is loaded or stored from here on.
template <int count>
VECTOR void advance() {
#pragma GCC unroll 4
    for (int done = 0; done < count; done += 2) dst_reg += 2;
}

// Moves every tile's vector 0 on to the next four rows. EACH_OF_QUAD visits those rows' vectors.
VECTOR void next_quad(int& quad) {
    advance<2>();
    if (++quad == 4) advance<8>();
}

// The sum of each row's eight lanes, in all of them.
VECTOR vFloat row_sum(vFloat x) {
    x = x + real(rotated(bits(x), 1));
    x = x + real(rotated(bits(x), 2));
    return x + real(rotated(bits(x), 4));
}
