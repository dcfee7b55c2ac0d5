// A scan of four rows, one face at a time. The face's even columns are one vector, and its odd
// columns the next. TOTAL has the result so far in each lane of a row.
constexpr int TOTAL = 6, LOST = 7, EVEN = 8, ODD = 9, FACE = 10;
constexpr uint32_t NEUTRAL = $neutral;
constexpr bool compensates = $compensates;

VECTOR vInt combined(vInt a, vInt b) { return $combined; }

VECTOR vInt element(int v) { return $element; }

VECTOR void finish(int v, vInt x) {
    if constexpr (compensates) x = bits(real(x) - real(kept(LOST)));
    x = combined(kept(TOTAL), x);
    $finish
}

VECTOR vInt from_the_left(vInt x, int lanes) {
    x = rotated(x, lanes);
    v_if (column_in_face(0) - 2 * lanes < 0) { x = vInt(NEUTRAL); } v_endif;
    return x;
}

VECTOR void take_in(int lanes) { keep(ODD, combined(from_the_left(kept(ODD), lanes), kept(ODD))); }

VECTOR void begin_rows() {
    keep(TOTAL, vInt(NEUTRAL));
    keep(LOST, 0);
}

VECTOR void scan_faces(int faces) {
#pragma GCC unroll 0
    for (int v = 0; v < 2 * faces; v += 2) {
        keep(EVEN, element(v));
        keep(ODD, combined(kept(EVEN), element(v + 1)));
        take_in(1);
        take_in(2);
        take_in(4);
        keep(FACE, first_column(rotated(kept(ODD), 1)));
        finish(v, combined(from_the_left(kept(ODD), 1), kept(EVEN)));
        finish(v + 1, kept(ODD));
        if constexpr (compensates) add_compensated(TOTAL, LOST, real(kept(FACE)));
        else keep(TOTAL, combined(kept(TOTAL), kept(FACE)));
    }
}
