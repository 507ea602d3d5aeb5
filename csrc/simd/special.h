// Special functions on vf64, with scipy.special's meaning for every real argument.
//
//     vlgamma  vdigamma  vtrigamma  vpolygamma               (simd/gamma.h)
//     verf  verfc  verfcx  vndtr  vlog_ndtr  vndtri          (simd/gaussian.h)
//     vpow                                                   (simd/power.h)
//
// A lane's result never depends on the other lanes. docs/numerics.md gives the errors.
#ifndef FI_SPECIAL_H
#define FI_SPECIAL_H

#include "simd/gamma.h"
#include "simd/gaussian.h"
#include "simd/power.h"

#endif
