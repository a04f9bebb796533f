"""Model-written kernels in the style of radar code."""

import numpy as np

from .build import (
    case,
    cplx,
    pos,
    put,
    real,
    slide,
    u8,
    windows,
)


def _cfar(x, snr, hit, nr, nd, guard, train, factor):
    ring = np.pad(np.zeros((2 * guard + 1,) * 2), train, constant_values=1)
    reach = guard + train
    noise = slide(np.pad(x, [(0, 0), (reach, reach)], "wrap"), ring / ring.sum())
    rows = np.s_[reach:-reach]
    return {1: put(snr, rows, x[rows] / noise), 2: put(hit, rows, x[rows] > factor * noise)}


KERNELS = [
    case(
        "resample_polyphase",
        r"""
__global__ void resample_polyphase(const float *__restrict__ x, int nx, const float *__restrict__ h,
                                   int per_phase, int up, int down, float *y, int ny) {
    for (size_t m = blockIdx.x * blockDim.x + threadIdx.x; m < ny; m += blockDim.x * gridDim.x) {
        const int newest = static_cast<int>((m * down) / up);
        int tap = (m * down) % up;
        float acc{};
        for (int n = newest; n > newest - per_phase; n--, tap += up)
            if (n >= 0 && n < nx) acc += x[n] * h[tap];
        y[m] = acc;
    }
}
""",
        2,
        64,
        [real(151), 151, real(201), 67, 3, 2, real(227), 227],
        lambda x, nx, h, *_: {6: np.convolve(np.kron(x, [1, 0, 0]), h)[:454:2]},
    ),
    case(
        "decimate_iq_shared",
        r"""
#include <cuComplex.h>
__global__ void decimate_iq_shared(const cuFloatComplex *in, cuFloatComplex *out, const float *taps,
                                   int ntaps, int decim, int nin, int nout) {
    extern __shared__ cuFloatComplex span[];
    const int need = (blockDim.x - 1) * decim + ntaps;
    float *h = (float *)&span[need];
    const int start = blockIdx.x * blockDim.x * decim;
    in += blockIdx.y * nin;
    for (int i = threadIdx.x; i < need; i += blockDim.x)
        span[i] = start + i < nin ? in[start + i] : make_cuFloatComplex(0, 0);
    for (int i = threadIdx.x; i < ntaps; i += blockDim.x) h[i] = taps[ntaps - 1 - i];
    __syncthreads();
    int o = blockIdx.x * blockDim.x + threadIdx.x;
    if (o >= nout) return;
    cuFloatComplex acc = make_cuFloatComplex(0.0f, 0.0f);
    for (int k = 0; k < ntaps; k++) {
        acc.x += span[threadIdx.x * decim + k].x * h[k];
        acc.y += span[threadIdx.x * decim + k].y * h[k];
    }
    out[blockIdx.y * nout + o] = acc;
}
""",
        (3, 2),
        32,
        [cplx(2, 293), cplx(2, 75), real(71), 71, 3, 293, 75],
        lambda x, out, taps, *_: {1: windows(x, 71)[:, ::3] @ taps[::-1]},
        shared_bytes=164 * 8 + 71 * 4,
    ),
    case(
        "dft_shared_twiddles",
        r"""
#define MAX_N 128
__global__ void dft_shared_twiddles(const float *re, const float *im, float *RE, float *IM, int N) {
    __shared__ float c[MAX_N], s[MAX_N];
    for (int i = threadIdx.x; i < N; i += blockDim.x) sincospif(-2.0f * i / N, &s[i], &c[i]);
    __syncthreads();
    const int line = blockIdx.x * N;
    for (int k = threadIdx.x; k < N; k += blockDim.x) {
        float a = 0, b = 0;
        for (int n = 0; n < N; n++) {
            int w = (k * n) % N;
            a += re[line + n] * c[w] - im[line + n] * s[w];
            b += re[line + n] * s[w] + im[line + n] * c[w];
        }
        RE[line + k] = a;
        IM[line + k] = b;
    }
}
""",
        3,
        32,
        [real(3, 75), real(3, 75), real(3, 75), real(3, 75), 75],
        lambda re, im, *_: {2: np.fft.fft(re + 1j * im).real, 3: np.fft.fft(re + 1j * im).imag},
    ),
    case(
        "doppler_windowed_shifted",
        r"""
#include <cufft.h>
#define TWO_PI 6.283185307179586
__global__ void doppler_windowed_shifted(const cufftComplex *cube, float *power, int pulses,
                                         int gates)
{
    int gate = blockIdx.x * blockDim.x + threadIdx.x;
    int bin = blockIdx.y;
    if (gate >= gates) return;
    double sumI = 0.0, sumQ = 0.0;
    for (int p = 0; p < pulses; p++) {
        double hamming = 0.54 - 0.46 * cos(TWO_PI * p / (pulses - 1));
        double phase = -TWO_PI * (double)(bin - pulses / 2) * (double)p / (double)pulses;
        cufftComplex v = cube[(blockIdx.z * pulses + p) * gates + gate];
        sumI += hamming * (v.x * cos(phase) - v.y * sin(phase));
        sumQ += hamming * (v.x * sin(phase) + v.y * cos(phase));
    }
    power[(blockIdx.z * gates + gate) * pulses + bin] = 10 * log10(sumI * sumI + sumQ * sumQ + 1);
}
""",
        (1, 66, 2),
        16,
        [cplx(2, 66, 13), real(2, 13, 66), 66, 13],
        lambda x, *_: {
            1: 10 * np.log10(abs(np.fft.fftshift(np.fft.fft(x.mT * np.hamming(66)), -1)) ** 2 + 1)
        },
    ),
    case(
        "doppler_ramp_bank",
        r"""
struct Cx {
    float re, im;
    __device__ Cx(float r = 0, float i = 0) : re(r), im(i) {}
    __device__ Cx operator*(const Cx &o) const {
        return Cx(re * o.re - im * o.im, re * o.im + im * o.re);
    }
    __device__ Cx conj() const { return Cx(re, -im); }
};
__global__ void doppler_ramp_bank(Cx *bank, const Cx *echo, const Cx *ref, unsigned n, int shifts,
                                  float hz_per_shift, float rate) {
    unsigned i = threadIdx.x + blockDim.x * blockIdx.x;
    if (!(i < n)) return;
    const Cx product = echo[i] * ref[i].conj();
    Cx *dst = bank + i;
    for (int d = -shifts; d <= shifts; ++d, dst += n) {
        Cx turn;
        __sincosf(-2.f * 3.14159265f * d * hz_per_shift * i / rate, &turn.im, &turn.re);
        *dst = product * turn;
    }
}
""",
        2,
        64,
        [cplx(67, 101), cplx(101), cplx(101), np.uint32(101), 33, 2.5, 8000.0],
        lambda bank, x, ref, n, d, hz, rate: {
            0: x
            * ref.conj()
            * np.exp(-2j * np.pi * np.outer(np.r_[-d : d + 1], np.r_[:n]) * hz / rate)
        },
    ),
    case(
        "cfar_ring",
        r"""
__global__ void cfar_ring(const float *map, float *snr, unsigned char *hit, int nr, int nd,
                          int guard,
                          int train, float factor) {
    int d = blockIdx.x * blockDim.x + threadIdx.x;
    int r = blockIdx.y * blockDim.y + threadIdx.y;
    const int reach = guard + train;
    if (d >= nd || r < reach || r >= nr - reach) return;
    float noise = 0;
    int cells = 0;
    for (int i = -reach; i <= reach; i++)
        for (int j = -reach; j <= reach; j++) {
            if (abs(i) <= guard && abs(j) <= guard) continue;
            noise += map[(r + i) * nd + (d + j + nd) % nd];   // Doppler wraps round
            cells++;
        }
    noise /= cells;
    snr[r * nd + d] = map[r * nd + d] / noise;
    hit[r * nd + d] = map[r * nd + d] > factor * noise;
}
""",
        (3, 4),
        (8, 8),
        [pos(29, 19), real(29, 19), u8(29, 19), 29, 19, 1, 3, 1.5],
        _cfar,
    ),
]
