// Special functions that have no vector form.
#ifndef FI_ENGINE_SCALAR_FUNCTIONS_H
#define FI_ENGINE_SCALAR_FUNCTIONS_H

#include <stdbool.h>

#include "simd/dispatch.h"

// A function of the shapes a and b, or one of its derivatives in them.
typedef enum { VALUE, IN_A, IN_B, IN_AA, IN_AB, IN_BB } fi_derivative;

// The logarithms of the regularised incomplete gamma and beta functions.
double FI_TARGETED(fi_log_gamma_tail)(double a, double x, bool upper, fi_derivative part);
double FI_TARGETED(fi_log_beta_tail)(double a, double b, double x, fi_derivative part);

// exp(-|x|) I_n(x) for a small whole order n.
double FI_TARGETED(fi_scaled_bessel_i)(double order, double x);

#endif
