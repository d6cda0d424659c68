/* Prints the worst relative error of tanh and absolute error of the sigmoid, over every so many
 * float32 values. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "functions.c"

int main(int count, char **arguments)
{
    double worst_tanh = 0, worst_sigmoid = 0;
    const uint32_t stride = count > 1 ? (uint32_t)atol(arguments[1]) : 1;
    for (uint32_t bits = 1; bits <= 0x7f800000; bits += stride) {
        float x;
        memcpy(&x, &bits, sizeof x);
        const double d = x, e = x < 1e-4f || x > 50 ? 0 : expm1(d), twice = e * (e + 2);
        const double t = x < 1e-4f ? d - d * d * d / 3 : x > 50 ? 1 : twice / (twice + 2);
        const double s = x < 1e-4f ? 0.5 + d / 4 : x > 50 ? 1 : (e + 1) / (e + 2);
        const double errors[] = {
            fabs(own_tanhf(x) / t - 1), fabs(own_tanhf(-x) / t + 1),
            fabs(own_sigmoidf(x) - s), fabs(own_sigmoidf(-x) + s - 1),
        };
        for (int i = 0; i < 4; i++) {
            double *worst = i < 2 ? &worst_tanh : &worst_sigmoid;
            if (errors[i] != errors[i]) return 1;
            if (errors[i] > *worst) *worst = errors[i];
        }
    }
    printf("%g %g\n", worst_tanh, worst_sigmoid);
    return 0;
}
