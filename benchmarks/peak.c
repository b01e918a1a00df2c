// Multiplies and adds as fast as the processor can. peak.py compiles it, and gives LANES and CHAINS.
typedef float Vector __attribute__((vector_size(4 * LANES)));

// Does 2 * LANES * CHAINS operations a round. The chains are independent, so none waits for a result.
float spin(long rounds, float factor) {
    Vector chains[CHAINS], total = {0};
    for (int i = 0; i < CHAINS; i++)
        chains[i] = total + (float)i;
    const Vector factors = total + factor;
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; i++)
            chains[i] = chains[i] * factors + factors;
    }
    for (int i = 0; i < CHAINS; i++)
        total += chains[i];
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += total[lane];
    return sum;
}
