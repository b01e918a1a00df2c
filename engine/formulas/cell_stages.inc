// The elementwise stages of an RNN step, between its GEMMs, on the planes of ops/tape.h. The includer defines
// CELL_STAGE, FOR_EACH_UNIT, and a CellSegment of at most `segment_units` units of one row.
//
// The forward stages save local derivatives for the backward stages. For example, per_i ends as the
// derivative of the new cell state with respect to the input gate's pre-activation.

CELL_STAGE void single_gate(const CellSegment &p) { p.activate_gate(0, p.saved(1)); }

CELL_STAGE void lstm_memory(const CellSegment &p) {
    float i[segment_units], a[segment_units], *f = p.saved(lstm::Forget), *c = p.saved(lstm::Memory);
    float *per_i = p.saved(InputGate), *per_f = p.saved(ForgetGate), *per_a = p.saved(CellGate);
    const float *before = p.carried + p.first;
    for (size_t gate = InputGate; gate <= CellGate; gate++)
        p.add_peephole(gate, before, p.saved(gate));
    p.activate_gate(InputGate, i);
    p.activate_gate(ForgetGate, f);
    p.activate_gate(CellGate, a);
    FOR_EACH_UNIT {
        c[u] = f[u] * before[u] + i[u] * a[u];
        per_i[u] *= a[u];
        per_f[u] *= before[u];
        per_a[u] *= i[u];
    }
}

CELL_STAGE void lstm_output(const CellSegment &p) {
    float o[segment_units], *h = p.saved(lstm::Output), *per_o = p.saved(OutputGate);
    float *per_c = p.saved(lstm::OutputPerMemory);
    p.add_peephole(OutputGate, p.saved(lstm::Memory), per_o);
    p.activate_gate(OutputGate, o);
    const float *c = p.saved(lstm::Memory);
    FOR_EACH_UNIT per_c[u] = c[u];
    p.activate(p.cell->cell_to_output, per_c, h);
    FOR_EACH_UNIT {
        per_o[u] *= h[u];
        per_c[u] *= o[u];
        h[u] *= o[u];
    }
}

CELL_STAGE void gru_gates(const CellSegment &p) {
    float *z = p.saved(gru::Keep), *r = p.saved(gru::Reset), *rh = p.saved(gru::ResetOutput);
    float *per_z = p.saved(UpdateGate), *per_r = p.saved(ResetGate);
    const float *before = p.carried + p.first;
    p.activate_gate(UpdateGate, z);
    p.activate_gate(ResetGate, r);
    FOR_EACH_UNIT {
        rh[u] = r[u] * before[u];
        per_r[u] *= before[u];
    }
    if (!p.cell->has_full_memory(CandidateGate))
        return;
    float *update = p.saved(gru::Update), *zh = p.saved(gru::UpdateOutput),
          *per_zh = p.saved(gru::PerUpdateOutput);
    FOR_EACH_UNIT {
        update[u] = z[u];
        zh[u] = z[u] * before[u];
        per_zh[u] = per_z[u] * before[u];
    }
}

template <bool is_linear>
CELL_STAGE void gru_output_as(const CellSegment &p) {
    float n[segment_units], *h = p.saved(gru::Output), *keep = p.saved(gru::Keep);
    float *per_z = p.saved(UpdateGate), *per_n = p.saved(CandidateGate);
    const float *before = p.carried + p.first, pnorm = p.cell->pnorm;
    const bool flips = p.cell->flips;
    p.activate_gate(CandidateGate, n);
    const float *with_k = flips ? before : n, *with_z = flips ? n : before;
    FOR_EACH_UNIT {
        const float z = keep[u];
        const Complement k = is_linear ? Complement{1 - z, -1} : complement(z, pnorm);
        h[u] = k.value * with_k[u] + z * with_z[u];
        per_z[u] *= k.derivative * with_k[u] + with_z[u];
        per_n[u] *= flips ? z : k.value;
        keep[u] = flips ? k.value : z;
    }
}

CELL_STAGE void gru_output(const CellSegment &p) {
    p.cell->pnorm == 1 ? gru_output_as<true>(p) : gru_output_as<false>(p);
}

// On entry, the gate's plane holds the output's gradient.
CELL_STAGE void single_gate_gradient(const CellSegment &p) {
    float *d = p.gradient(0);
    const float *derivative = p.saved(0);
    FOR_EACH_UNIT d[u] *= derivative[u];
}

// On entry, the output gate's plane holds the output's gradient.
CELL_STAGE void lstm_output_gradient(const CellSegment &p) {
    float *d_o = p.gradient(OutputGate), *dc = p.gradient(lstm::Output);
    const float *per_o = p.saved(OutputGate), *per_c = p.saved(lstm::OutputPerMemory),
                *later = p.carried + p.first;
    FOR_EACH_UNIT {
        dc[u] = d_o[u] * per_c[u] + later[u];
        d_o[u] *= per_o[u];
    }
    p.add_peephole(OutputGate, d_o, dc);
}

CELL_STAGE void lstm_memory_gradient(const CellSegment &p) {
    float *dc = p.gradient(lstm::Output);
    float *di = p.gradient(InputGate), *df = p.gradient(ForgetGate), *da = p.gradient(CellGate);
    const float *per_i = p.saved(InputGate), *per_f = p.saved(ForgetGate), *per_a = p.saved(CellGate);
    const float *f = p.saved(lstm::Forget);
    FOR_EACH_UNIT {
        di[u] = dc[u] * per_i[u];
        df[u] = dc[u] * per_f[u];
        da[u] = dc[u] * per_a[u];
        dc[u] *= f[u];
    }
    for (size_t gate = InputGate; gate <= CellGate; gate++)
        p.add_peephole(gate, p.gradient(gate), dc);
}

// On entry, plane gru::Output holds the output's gradient. The next GEMMs add to the planes zeroed here.
CELL_STAGE void gru_output_gradient(const CellSegment &p) {
    float *dh = p.gradient(gru::Output), *dz = p.gradient(UpdateGate), *dn = p.gradient(CandidateGate);
    const float *per_z = p.saved(UpdateGate), *per_n = p.saved(CandidateGate), *keep = p.saved(gru::Keep);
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

// On entry, the reset gate's plane holds the gradient of r * h, and the last plane holds that of z * h.
CELL_STAGE void gru_gates_gradient(const CellSegment &p) {
    float *dh = p.gradient(gru::Output), *dz = p.gradient(UpdateGate), *dr = p.gradient(ResetGate);
    const float *r = p.saved(gru::Reset), *per_r = p.saved(ResetGate);
    FOR_EACH_UNIT {
        dh[u] += dr[u] * r[u];
        dr[u] *= per_r[u];
    }
    if (!p.cell->has_full_memory(CandidateGate))
        return;
    const float *dzh = p.gradient(gru::Output + 1), *z = p.saved(gru::Update),
                *per_zh = p.saved(gru::PerUpdateOutput);
    FOR_EACH_UNIT {
        dh[u] += dzh[u] * z[u];
        dz[u] += dzh[u] * per_zh[u];
    }
}
