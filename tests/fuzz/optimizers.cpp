// Fuzzes the optimizers, on vectors, matrices and states.
#include "scenarios.h"

namespace fuzz {
namespace {

mpsnn_optimizer some_optimizer() {
    return {choice(3),  fraction(), fraction(), choice(2),  real(1),    real(-1),    choice(3), fraction(),
            real(0.5f), choice(2),  fraction(), real(0.9f), real(0.9f), real(0.99f), number(0)};
}

template <class Make>
void step(mpsnn_handle gradient, mpsnn_handle values, mpsnn_handle result, size_t sets, Make make_moment) {
    const mpsnn_optimizer p = some_optimizer();
    const mpsnn_kernel optimizer = make(mpsnn_optimizer_create, fuzzed(device), fuzzed(&p));
    const bool is_adam = p.kind == MPSNN_OPTIMIZER_ADAM,
               is_plain = p.kind == MPSNN_OPTIMIZER_GRADIENT_DESCENT;
    const bool has_momentum = is_adam || (is_plain && !one_in(3)), has_maximum = is_adam && one_in(3);
    mpsnn_moments m{};
    for (size_t i = 0; i < sets; i++) {
        m.momentum[i] = fuzzed(has_momentum ? make_moment(i) : 0);
        m.velocity[i] = fuzzed(is_plain ? 0 : make_moment(i));
        m.maximum_velocity[i] = fuzzed(has_maximum ? make_moment(i) : 0);
    }
    if (one_in(4))
        mutate_property(optimizer);
    call(mpsnn_optimizer_encode, fuzzed(optimizer), commands(), fuzzed(gradient), fuzzed(values), fuzzed(&m),
         fuzzed(result));
}

} // namespace

void optimize(mpsnn_handle gradient, mpsnn_handle values, mpsnn_handle result, const uint64_t (&counts)[2]) {
    step(gradient, values, result, counts[1] ? 2 : counts[0] > 0,
         [&](size_t i) { return make_vector(counts[i]); });
}

mpsnn_kernel make_trainer(const uint64_t (&counts)[2]) {
    const auto vectors = [&](size_t sets) {
        Handles made;
        for (size_t i = 0; i < 2 * sets; i++)
            if (counts[i % 2])
                made.push_back(make_vector(counts[i % 2]));
        return made;
    };
    const mpsnn_optimizer rule = some_optimizer();
    const Handles moments = vectors(one_in(4) ? 1 + (rule.kind == MPSNN_OPTIMIZER_ADAM) : 0);
    const mpsnn_trainer p{fuzzed(make(mpsnn_optimizer_create, device, &rule)), fuzzed(moments),
                          moments.size(), fraction(), choice(2)};
    const mpsnn_kernel trainer = make(mpsnn_trainer_create, fuzzed(&p));
    if (one_in(3))
        mutate_property(one_in(3) ? p.optimizer : trainer);
    if (one_in(5)) {
        const Handles totals = vectors(1), averages = vectors(below(2));
        call(mpsnn_trainer_collect, fuzzed(trainer), fuzzed(totals), totals.size(), fuzzed(averages),
             averages.size(), real(1));
    }
    return trainer;
}

void use_optimizer() {
    const uint64_t rows = one_in(2) ? some_side() : 0, columns = some_channels() * one_of({1, 1, 3, 300});
    const auto operand = [&](size_t = 0) { return rows ? make_matrix(rows, columns) : make_vector(columns); };
    const mpsnn_handle values = operand(), result = one_in(2) ? values : operand();
    if (one_in(3))
        call(mpsnn_trainer_encode, fuzzed(make_trainer({columns, 0})), commands(), fuzzed(Handles{operand()}),
             fuzzed(Handles{result}), 1);
    else
        step(operand(), values, result, 1, operand);
    inspect({result});
}

} // namespace fuzz
