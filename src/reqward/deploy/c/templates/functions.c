/* x P(x^2) / Q(x^2), a minimax fit on [-8, 8]. Beyond that, tanh is within 2.3e-7 of its limit. */
static float own_tanhf(float x)
{
    const float t = x > 8.0f ? 8.0f : x < -8.0f ? -8.0f : x, s = t * t;
    const float p = 1.0f + s * (0.134467945f + s * (0.00357431266f
        + s * (2.19391113e-05f + s * 1.52924429e-08f)));
    const float q = 1.0f + s * (0.467801243f + s * (0.0261748005f
        + s * (0.000341571751f + s * 8.547687e-07f)));
    const float y = t * (p / q);
    return y > 1.0f ? 1.0f : y < -1.0f ? -1.0f : y;
}

static float own_sigmoidf(float x)
{
    return 0.5f + 0.5f * own_tanhf(0.5f * x);
}

/* exp(x) = 2^n exp(x - n log 2), with log 2 in two parts. Below -87.4 it underflows. */
static float own_expf(float x)
{
    const float t = x > 89.0f ? 89.0f : x > -87.4f ? x : -87.4f;
    const int n = (int)(t * 1.44269504f + 128.5f) - 128;
    const float r = t - (float)n * 0.693359375f + (float)n * 2.12194440e-4f;
    const float sum = 1.0f + r * (1.0f + r * (0.5f + r * (0.166666667f + r * (0.0416666667f
        + r * (0.00833333333f + r * (0.00138888889f + r * 0.000198412698f))))));
    union { uint32_t bits; float value; } first, second;
    first.bits = (uint32_t)(n / 2 + 127) << 23;
    second.bits = (uint32_t)(n - n / 2 + 127) << 23;
    return x > -87.4f ? sum * first.value * second.value : x < 0.0f ? 0.0f : x;
}

static float own_eluf(float x, float alpha)
{
    return x < 0.0f ? alpha * (own_expf(x) - 1.0f) : x;
}

/* max(x, 0) + log(1 + e) for e = exp(-|x|), where log(1 + e) = 2 atanh(e / (2 + e)). */
static float own_softplusf(float x)
{
    const float e = own_expf(x > 0.0f ? -x : x), t = e / (2.0f + e), s = t * t;
    const float sum = 2.0f + s * (0.666666667f + s * (0.4f + s * (0.285714286f
        + s * (0.222222222f + s * (0.181818182f + s * 0.153846154f)))));
    return (x > 0.0f ? x : 0.0f) + t * sum;
}

/* Abramowitz and Stegun, 7.1.26, which is right to 1.5e-7. */
static float own_erff(float x)
{
    const float t = 1.0f / (1.0f + 0.3275911f * (x < 0.0f ? -x : x));
    const float rest = own_expf(-x * x) * t * (0.254829592f + t * (-0.284496736f
        + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    return x < 0.0f ? rest - 1.0f : 1.0f - rest;
}

static float own_geluf(float x)
{
    return x * (0.5f + 0.5f * own_erff(0.707106781f * x));
}

static float own_gelu_tanhf(float x)
{
    return x / (1.0f + own_expf(-1.59576912f * x * (1.0f + 0.044715f * x * x)));
}

static float own_siluf(float x)
{
    return x / (1.0f + own_expf(-x));
}

/* tanh(log(1 + e)) = n / (n + 2) for n = e (e + 2). */
static float own_mishf(float x)
{
    const float e = own_expf(x > 20.0f ? 20.0f : x), n = e * (e + 2.0f);
    return x * (n / (n + 2.0f));
}

static float own_roundingf(float x)
{
    return 0.0f * x;
}

static double own_from_bits(uint64_t bits)
{
    union { uint64_t bits; double value; } number;
    number.bits = bits;
    return number.value;
}

static uint64_t own_bits(double x)
{
    union { uint64_t bits; double value; } number;
    number.value = x;
    return number.bits;
}

static double own_nan(void)
{
    return own_from_bits(UINT64_C(0x7ff8000000000000));
}

static double own_infinity(void)
{
    return own_from_bits(UINT64_C(0x7ff0000000000000));
}

static int own_is_nan(double x)
{
    return own_bits(x) << 1 > UINT64_C(0xffe0000000000000);
}

static double own_abs(double x)
{
    return own_from_bits(own_bits(x) << 1 >> 1);
}

static double own_max(double x, double y)
{
    return x > y || own_is_nan(x) ? x : y;
}

static double own_sign(double x)
{
    return x > 0.0 ? 1.0 : x < 0.0 ? -1.0 : x;
}

static double own_floor(double x)
{
    const double whole = own_abs(x) < 0x1p52 ? (double)(int64_t)x : x;
    return whole > x ? whole - 1.0 : whole;
}

/* Newton's steps, from a guess that halves the exponent and is within 7%. */
static double own_sqrt(double x)
{
    const double scale = x < 0x1p-900 ? 0x1p100 : 1.0, scaled = x * scale * scale;
    double root = own_from_bits((own_bits(scaled) >> 1) + UINT64_C(0x1ff8000000000000));
    if (!(x > 0.0 && x <= DBL_MAX)) return x < 0.0 ? own_nan() : x;
    for (int step = 0; step < 4; step++) root = 0.5 * (root + scaled / root);
    return root / scale;
}

/* exp(x) = 2^n exp(x - n log 2), with log 2 in two parts. */
static double own_exp(double x)
{
    const double n = own_floor(x * 1.4426950408889634 + 0.5);
    const double rest = x - n * 0.6931471803691238 - n * 1.9082149292705877e-10;
    double sum = 1.0;
    if (!(x > -746.0 && x < 710.0)) return x < 0.0 ? 0.0 : x * own_infinity();
    for (int k = 13; k > 0; k--) sum = 1.0 + sum * rest / k;
    return sum * own_from_bits((uint64_t)((int)n / 2 + 1023) << 52)
        * own_from_bits((uint64_t)((int)n - (int)n / 2 + 1023) << 52);
}

/* log(2^n m) = n log 2 + 2 atanh((m - 1) / (m + 1)), with m between 0.7 and 1.42. */
static double own_log(double x)
{
    const int tiny = x < DBL_MIN ? 64 : 0;
    const uint64_t bits = own_bits(tiny ? x * 0x1p64 : x);
    const uint64_t exponent = (bits + UINT64_C(0x00095f619980c433)) >> 52;
    const double m = own_from_bits(bits - ((exponent - 1023) << 52)), s = (m - 1.0) / (m + 1.0);
    double sum = 0.0;
    if (!(x > 0.0 && x <= DBL_MAX)) return x < 0.0 ? own_nan() : x <= 0.0 ? -own_infinity() : x;
    for (int k = 21; k > 0; k -= 2) sum = 1.0 / k + sum * s * s;
    return ((int)exponent - 1023 - tiny) * 0.6931471805599453 + 2.0 * s * sum;
}

static double own_pow(double x, double y)
{
    const int whole = own_floor(y) >= y, odd = whole && own_floor(0.5 * y) < 0.5 * y;
    double power = 1.0, square = x;
    if (!(whole && own_abs(y) < 64.0)) {
        return (odd && x < 0.0 ? -1.0 : 1.0) * own_exp(y * own_log(whole ? own_abs(x) : x));
    }
    for (int rest = (int)own_abs(y); rest > 0; rest /= 2, square *= square) {
        if (rest % 2) power *= square;
    }
    return y < 0.0 ? 1.0 / power : power;
}

static double own_tanh(double x)
{
    const double s = x * x;
    if (s < 1e-4) return x * (1.0 - s * (1.0 / 3.0 - s * (2.0 / 15.0 - s * 17.0 / 315.0)));
    return 1.0 - 2.0 / (own_exp(2.0 * x) + 1.0);
}

static double own_sigmoid(double x)
{
    return 1.0 / (1.0 + own_exp(-x));
}

/* As own_softplusf. */
static double own_softplus(double x)
{
    const double e = own_exp(-own_abs(x)), t = e / (2.0 + e);
    double sum = 0.0;
    for (int k = 35; k > 0; k -= 2) sum = 1.0 / k + sum * t * t;
    return (x > 0.0 ? x : 0.0) + 2.0 * t * sum;
}

/* 2 / sqrt(pi) exp(-x^2) times the sum of 2^k x^(2k + 1) / (1 3 ... (2k + 1)). From 6 on it is 1. */
static double own_erf(double x)
{
    double sum = 1.0;
    if (!(own_abs(x) < 6.0)) return own_sign(x);
    for (int k = 241; k > 1; k -= 2) sum = 1.0 + sum * 2.0 * x * x / k;
    sum *= 1.1283791670955126 * x * own_exp(-x * x);
    return own_abs(sum) > 1.0 ? own_sign(x) : sum;
}

/* sin(x + phase pi), with pi in two parts. Beyond 2^20 turns of half a circle, digits are lost. */
static double own_wave(double x, double phase)
{
    const double n = own_floor(x * 0.3183098861837907 + phase + 0.5);
    const double rest = x - (n - phase) * 3.1415926534682512 - (n - phase) * 1.2154201013012384e-10;
    double sum = 1.0;
    if (!(own_abs(x) < 1e9)) return own_nan();
    for (int k = 20; k > 0; k -= 2) sum = 1.0 - sum * rest * rest / (k * (k + 1));
    sum = own_abs(sum * rest) > 1.0 ? own_sign(rest) : sum * rest;
    return own_floor(0.5 * n) < 0.5 * n ? -sum : sum;
}

static double own_sin(double x)
{
    return own_wave(x, 0.0);
}

static double own_cos(double x)
{
    return own_wave(x, 0.5);
}

/* From 1e9 on, float32's numbers are many turns apart. */
static float own_sinf(float x)
{
    return x > -1e9f && x < 1e9f ? (float)own_sin((double)x) : 0.0f * x;
}

static float own_cosf(float x)
{
    return x > -1e9f && x < 1e9f ? (float)own_cos((double)x) : 0.0f * x;
}

/* The series, after the angle is brought below 45 degrees, and halved twice. */
static double own_atan(double x)
{
    const int steep = own_abs(x) > 1.0;
    double t = steep ? 1.0 / x : x, sum = 0.0;
    for (int step = 0; step < 2; step++) t /= 1.0 + own_sqrt(1.0 + t * t);
    for (int k = 23; k > 0; k -= 2) sum = 1.0 / k - sum * t * t;
    return steep ? own_sign(x) * 1.5707963267948966 - 4.0 * t * sum : 4.0 * t * sum;
}

static double own_atan2(double y, double x)
{
    const double turn = own_bits(y) >> 63 ? -3.141592653589793 : 3.141592653589793;
    const double slope = y >= 0.0 && y <= 0.0 && !own_is_nan(x) ? y : y / x;
    return own_atan(slope) + (own_bits(x) >> 63 ? turn : 0.0);
}

static double own_asin(double x)
{
    return own_atan2(x, own_sqrt((1.0 - x) * (1.0 + x)));
}

static double own_acos(double x)
{
    return own_atan2(own_sqrt((1.0 - x) * (1.0 + x)), x);
}
