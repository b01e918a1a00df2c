// The arithmetic between a recurrent step's matrix products, on the planes of tape.h. Whoever includes it
// defines CELL_STAGE, FOR_EACH_UNIT, and a Piece of at most `piece_units` units of one sequence.

CELL_STAGE void single_gate(const Piece &p) { p.open(0, p.kept(1)); }

CELL_STAGE void lstm_memory(const Piece &p) {
    float i[piece_units], a[piece_units], *f = p.kept(lstm::Forget), *c = p.kept(lstm::Memory);
    float *per_i = p.kept(InputGate), *per_f = p.kept(ForgetGate), *per_a = p.kept(CellGate);
    const float *before = p.carried + p.first;
    for (size_t gate = InputGate; gate <= CellGate; gate++)
        p.peep(gate, before, p.kept(gate));
    p.open(InputGate, i);
    p.open(ForgetGate, f);
    p.open(CellGate, a);
    FOR_EACH_UNIT {
        c[u] = f[u] * before[u] + i[u] * a[u];
        per_i[u] *= a[u];
        per_f[u] *= before[u];
        per_a[u] *= i[u];
    }
}

CELL_STAGE void lstm_output(const Piece &p) {
    float o[piece_units], *h = p.kept(lstm::Output), *per_o = p.kept(OutputGate);
    float *per_c = p.kept(lstm::OutputPerMemory);
    p.peep(OutputGate, p.kept(lstm::Memory), per_o);
    p.open(OutputGate, o);
    const float *c = p.kept(lstm::Memory);
    FOR_EACH_UNIT per_c[u] = c[u];
    p.activate(p.cell->cell_to_output, per_c, h);
    FOR_EACH_UNIT {
        per_o[u] *= h[u];
        per_c[u] *= o[u];
        h[u] *= o[u];
    }
}

CELL_STAGE void gru_gates(const Piece &p) {
    float *z = p.kept(gru::Keep), *r = p.kept(gru::Reset), *rh = p.kept(gru::ResetOutput);
    float *per_z = p.kept(UpdateGate), *per_r = p.kept(ResetGate);
    const float *before = p.carried + p.first;
    p.open(UpdateGate, z);
    p.open(ResetGate, r);
    FOR_EACH_UNIT {
        rh[u] = r[u] * before[u];
        per_r[u] *= before[u];
    }
    if (!p.cell->has_full_memory(CandidateGate))
        return;
    float *update = p.kept(gru::Update), *zh = p.kept(gru::UpdateOutput),
          *per_zh = p.kept(gru::PerUpdateOutput);
    FOR_EACH_UNIT {
        update[u] = z[u];
        zh[u] = z[u] * before[u];
        per_zh[u] = per_z[u] * before[u];
    }
}

template <bool is_linear>
CELL_STAGE void gru_output_as(const Piece &p) {
    float n[piece_units], *h = p.kept(gru::Output), *keep = p.kept(gru::Keep);
    float *per_z = p.kept(UpdateGate), *per_n = p.kept(CandidateGate);
    const float *before = p.carried + p.first, pnorm = p.cell->pnorm;
    const bool flips = p.cell->flips;
    p.open(CandidateGate, n);
    const float *with_k = flips ? before : n, *with_z = flips ? n : before;
    FOR_EACH_UNIT {
        const float z = keep[u];
        const Complement k = is_linear ? Complement{1 - z, -1} : complement(z, pnorm);
        h[u] = k.value * with_k[u] + z * with_z[u];
        per_z[u] *= k.slope * with_k[u] + with_z[u];
        per_n[u] *= flips ? z : k.value;
        keep[u] = flips ? k.value : z;
    }
}

CELL_STAGE void gru_output(const Piece &p) {
    p.cell->pnorm == 1 ? gru_output_as<true>(p) : gru_output_as<false>(p);
}

// The output's gradient arrives in the gate's plane.
CELL_STAGE void single_gate_gradient(const Piece &p) {
    float *d = p.gradient(0);
    const float *slope = p.kept(0);
    FOR_EACH_UNIT d[u] *= slope[u];
}

// The output's gradient arrives in the output gate's plane.
CELL_STAGE void lstm_output_gradient(const Piece &p) {
    float *d_o = p.gradient(OutputGate), *dc = p.gradient(lstm::Output);
    const float *per_o = p.kept(OutputGate), *per_c = p.kept(lstm::OutputPerMemory),
                *later = p.carried + p.first;
    FOR_EACH_UNIT {
        dc[u] = d_o[u] * per_c[u] + later[u];
        d_o[u] *= per_o[u];
    }
    p.peep(OutputGate, d_o, dc);
}

CELL_STAGE void lstm_memory_gradient(const Piece &p) {
    float *dc = p.gradient(lstm::Output);
    float *di = p.gradient(InputGate), *df = p.gradient(ForgetGate), *da = p.gradient(CellGate);
    const float *per_i = p.kept(InputGate), *per_f = p.kept(ForgetGate), *per_a = p.kept(CellGate);
    const float *f = p.kept(lstm::Forget);
    FOR_EACH_UNIT {
        di[u] = dc[u] * per_i[u];
        df[u] = dc[u] * per_f[u];
        da[u] = dc[u] * per_a[u];
        dc[u] *= f[u];
    }
    for (size_t gate = InputGate; gate <= CellGate; gate++)
        p.peep(gate, p.gradient(gate), dc);
}

// The output's gradient arrives in the plane that is passed back. The products that follow add to the zeros.
CELL_STAGE void gru_output_gradient(const Piece &p) {
    float *dh = p.gradient(gru::Output), *dz = p.gradient(UpdateGate), *dn = p.gradient(CandidateGate);
    const float *per_z = p.kept(UpdateGate), *per_n = p.kept(CandidateGate), *keep = p.kept(gru::Keep);
    const float *later = p.carried + p.first;
    FOR_EACH_UNIT {
        const float total = dh[u] + later[u];
        dz[u] = total * per_z[u];
        dn[u] = total * per_n[u];
        dh[u] = total * keep[u];
    }
    FOR_EACH_UNIT p.gradient(ResetGate)[u] = 0;
    if (p.cell->has_full_memory(CandidateGate))
        FOR_EACH_UNIT p.gradient(gru::Output + 1)[u] = 0;
}

// The gradient of r * h arrives in the reset gate's plane, and that of z * h in the last.
CELL_STAGE void gru_gates_gradient(const Piece &p) {
    float *dh = p.gradient(gru::Output), *dz = p.gradient(UpdateGate), *dr = p.gradient(ResetGate);
    const float *r = p.kept(gru::Reset), *per_r = p.kept(ResetGate);
    FOR_EACH_UNIT {
        dh[u] += dr[u] * r[u];
        dr[u] *= per_r[u];
    }
    if (!p.cell->has_full_memory(CandidateGate))
        return;
    const float *dzh = p.gradient(gru::Output + 1), *z = p.kept(gru::Update),
                *per_zh = p.kept(gru::PerUpdateOutput);
    FOR_EACH_UNIT {
        dh[u] += dzh[u] * z[u];
        dz[u] += dzh[u] * per_zh[u];
    }
}
