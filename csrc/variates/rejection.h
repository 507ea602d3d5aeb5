// Rejection sampling at vector speed. A cheap squeeze settles most proposals; the doubtful ones are
// packed together for the exact test, and those that fail it are packed again and redrawn.
#ifndef FI_VARIATES_REJECTION_H
#define FI_VARIATES_REJECTION_H

#include "variates/block.h"

// Valid parameters are rejected this often with a chance under 1e-100; invalid ones must not hang.
#define MAX_ROUNDS 200

// One vector of trials: two parameters, the source of the proposal, and a uniform that judges it.
typedef struct {
    vf64 first, second, source, judge;
} trial;

typedef struct {
    void (*fill_source)(fi_lanes *lanes, double *out, size_t count);
    vf64 (*propose)(trial t, vi64 *doubtful);
    vi64 (*rejects)(trial t, vf64 proposal);
} rejection_method;

// With `varies` a constant false, the compiler lifts the method's set-up out of the loop.
FI_INLINE trial trial_at(const block *b, bool varies, const double *source, const double *judge,
                         size_t at) {
    size_t own = varies ? at : 0;
    return (trial){vload(b->first + own), vload(b->second + own), vload(source + at),
                   vload(judge + at)};
}

// Proposes a value for every entry of the block, and selects those that were rejected.
FI_INLINE void try_once(rejection_method method, fi_lanes *lanes, const block *restrict b,
                        bool varies, double *restrict values, selection *rejected) {
    column source, judge, proposals;
    vi64 masks[BLOCK / LANES64];
    size_t count = b->count;
    method.fill_source(lanes, source, padded(count));
    fi_lanes_uniform(lanes, judge, padded(count));
    EACH_VECTOR(at, count) {
        trial t = trial_at(b, varies, source, judge, at);
        vstore(values + at, method.propose(t, masks + at / LANES64));
    }

    selection doubtful;
    block packed;
    select_set(masks, count, &doubtful);
    if (varies)
        gather_block(b, &doubtful, &packed);
    gather(source, &doubtful, source);
    gather(judge, &doubtful, judge);
    gather(values, &doubtful, proposals);
    count = doubtful.count;
    EACH_VECTOR(at, count) {
        trial t = trial_at(varies ? &packed : b, varies, source, judge, at);
        masks[at / LANES64] = method.rejects(t, vload(proposals + at));
    }
    select_set(masks, count, rejected);
    for (size_t at = 0; at < rejected->count; at++)
        rejected->at[at] = doubtful.at[rejected->at[at]];
}

FI_INLINE void draw_by_rejection(rejection_method method, fi_lanes *lanes, const block *all,
                                 double *out) {
    block remaining;
    selection places, rejected;
    places.count = 0;
    column redrawn;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        const block *current = round ? &remaining : all;
        double *values = round ? redrawn : out;
        if (all->varies)
            try_once(method, lanes, current, true, values, &rejected);
        else
            try_once(method, lanes, current, false, values, &rejected);
        if (round)
            scatter(redrawn, &places, out);
        if (!rejected.count)
            return;
        gather_block(current, &rejected, &remaining);
        for (size_t at = 0; at < rejected.count; at++)
            places.at[at] = round ? places.at[rejected.at[at]] : rejected.at[at];
        places.count = rejected.count;
    }
}

#endif
