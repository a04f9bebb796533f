"""Kernels of each kind that a refusal names, and near misses. All are model-written.

Each is a body. Its parameters are float arrays a, b, c, d, x and y, integer arrays p, q and r, and
the integers n and m, and `i` is the thread's index. No name gives the kind away.
"""

SHARED = "__shared__ float s[1024]; int t = threadIdx.x; s[t] = x[i]; __syncthreads();"
ROWS = "for (int e = p[i]; e < p[i + 1]; e++)"
EACH = "for (int k = 0; k < n; k++)"
BELOW = "for (int u = k + 1; u < n; u++)"
FEW = """float v[9]; for (int k = 0; k < 9; k++) v[k] = x[i + k];
for (int k = 0; k < 9; k++) for (int j = 0; j < 8; j++) if (v[j] > v[j + 1]) { float w = v[j]; v[j] = v[j + 1]; v[j + 1] = w; }"""

KINDS = {
    "a gather": [
        "if (i < n) y[i] = 2.0f * x[p[i]];",
        "int row = i / m, col = i % m; const float *from = x + (long)p[row] * m; y[i] = from[col];",
        "for (int k = i; k < n; k += gridDim.x * blockDim.x) { int j = p[k]; y[k] = j < 0 ? 0 : x[j]; }",
        "y[i] = -logf(x[i * m + p[i]]);",
        "__shared__ int s[256]; s[threadIdx.x] = p[i]; __syncthreads(); y[i] = x[s[255 - threadIdx.x]];",
        "float s = 0; for (int k = 0; k < m; k++) s += x[p[i * m + k]]; y[i] = s;",
        f"float s = 0; {EACH} s += a[k] * x[i + p[k]]; y[i] = s;",
        "float s = 0; for (int k = i; k < n; k += gridDim.x * blockDim.x) s += a[k] * x[p[k]]; y[i] = s;",
    ],
    "a scatter ": ["y[p[i]] = x[i];", "if (q[i]) y[p[i / m] * m + i % m] = x[i];"],
    "a scatter-add": [
        "if (i < n) atomicAdd(y + p[i], x[i]);",
        f"{EACH} y[p[k]] += x[k];",
        "int j = p[i]; atomicAdd(&q[j], 1); for (int k = 0; k < m; k++) atomicAdd(&y[j * m + k], x[i * m + k]);",
    ],
    "a histogram": [
        "atomicAdd(&q[p[i]], 1);",
        "int bin = min(max((int)(x[i] * m), 0), m - 1); atomicAdd(q + bin, 1);",
        f"{EACH} q[p[k] & 255]++;",
        f"{EACH} if (q[p[k]] < 255) ++q[p[k]];",
        """__shared__ int h[256]; h[threadIdx.x] = 0; __syncthreads();
        while (i < n) { atomicAdd(&h[p[i]], 1); i += blockDim.x * gridDim.x; }
        __syncthreads(); atomicAdd(&q[threadIdx.x], h[threadIdx.x]);""",
    ],
    "a segmented sum": [
        f"float s = 0; {ROWS} s += x[e]; y[i] = s;",
        f"{ROWS} y[i] += x[e] * x[e];",
        "float s = 0; const float *v = x + p[i]; for (int k = 0; k < q[i]; k++) s += v[k]; y[i] = s / q[i];",
        f"float s = 0; {ROWS} s += x[q[e]]; y[i] = s;",
    ],
    "a segmented maximum": [
        f"float s = -1e30f; {ROWS} s = fmaxf(s, x[e]); y[i] = s;",
        f"float s = -1e30f; {ROWS} if (x[e] > s) s = x[e]; y[i] = s;",
    ],
    "in CSR form": [
        f"float s = 0; {ROWS} s += a[e] * x[q[e]]; y[i] = s;",
        f"{ROWS} y[i] = fmaf(x[q[e] - 1], a[e], y[i]);",
        """int row = i / 32; float s = 0;
        for (int e = p[row] + i % 32; e < p[row + 1]; e += 32) s += a[e] * x[q[e]];
        for (int g = 16; g; g /= 2) s += __shfl_down_sync(~0u, s, g);
        if (i % 32 == 0) y[row] = s;""",
        f"for (int k = 0; k < m; k++) {{ float s = 0; {ROWS} s += a[e] * x[q[e] * m + k]; y[i * m + k] = s; }}",
        "float s = 0; int from = p[i], count = p[i + 1] - from; for (int k = 0; k < count; k++) s += a[from + k] * x[q[from + k]]; y[i] = s;",
        """__shared__ int ends[2]; if (threadIdx.x < 2) ends[threadIdx.x] = p[blockIdx.x + threadIdx.x];
        __syncthreads(); float s = 0;
        for (int e = ends[0] + threadIdx.x; e < ends[1]; e += blockDim.x) s += a[e] * x[q[e]];
        atomicAdd(y + blockIdx.x, s);""",
    ],
    "in CSC": [f"{ROWS} atomicAdd(&y[q[e]], a[e] * x[i]);"],
    "in COO form": ["atomicAdd(&y[p[i]], a[i] * x[q[i]]);", f"{EACH} y[p[k]] += a[k] * x[q[k]];"],
    "in ELL form": [
        "float s = 0; for (int k = 0; k < m; k++) { int j = q[k * n + i]; if (j >= 0) s += a[k * n + i] * x[j]; } y[i] = s;",
        "float s = 0; for (int k = 0; k < p[i]; k++) s += a[i * m + k] * x[q[i * m + k]]; y[i] = s;",
        "float s = 0; a += i; q += i; for (int k = 0; k < m; k++, a += n, q += n) s += *a * x[*q]; y[i] = s;",
    ],
    "a sparse product at": [
        "float s = 0; for (int k = 0; k < r[i]; k++) { int e = p[k] + i; s += a[e] * x[q[e]]; } y[i] = s;"
    ],
    "an LU factorisation": [
        f"{EACH} {BELOW} {{ a[u * n + k] /= a[k * n + k]; for (int v = k + 1; v < n; v++) a[u * n + v] -= a[u * n + k] * a[k * n + v]; }}",
        f"{EACH} {{ if (i > k) {{ float f = a[i + k * n] / a[k + k * n]; for (int v = k; v < n; v++) a[i + v * n] -= f * a[k + v * n]; }} __syncthreads(); }}",
        f"""a += i * 64; {EACH} {{
        for (int v = k; v < n; v++) {{ float s = 0; for (int j = 0; j < k; j++) s += b[k * 8 + j] * c[j * 8 + v]; c[k * 8 + v] = a[k * 8 + v] - s; }}
        {BELOW} {{ float s = 0; for (int j = 0; j < k; j++) s += b[u * 8 + j] * c[j * 8 + k]; b[u * 8 + k] = (a[u * 8 + k] - s) / c[k * 8 + k]; }} }}""",
        f"{EACH} {{ float w = 1 / a[k * n + k]; {BELOW} {{ float f = a[u * n + k] * w; for (int v = k; v < n; v++) a[u * n + v] -= f * a[k * n + v]; }} }}",
    ],
    "a Cholesky factorisation": [
        f"{EACH} {{ a[k * n + k] = sqrtf(a[k * n + k]); {BELOW} a[u * n + k] /= a[k * n + k]; {BELOW} for (int v = k + 1; v <= u; v++) a[u * n + v] -= a[u * n + k] * a[v * n + k]; }}",
        f"{EACH} for (int j = 0; j <= k; j++) {{ float s = 0; for (int v = 0; v < j; v++) s += b[k * n + v] * b[j * n + v]; b[k * n + j] = k == j ? sqrtf(a[k * n + k] - s) : (a[k * n + j] - s) / b[j * n + j]; }}",
        f"{EACH} for (int j = 0; j <= k; j++) {{ float s = a[k * n + j]; for (int v = 0; v < j; v++) s -= a[k * n + v] * a[j * n + v]; if (k == j) a[k * n + j] = sqrtf(s); else a[k * n + j] = s / a[j * n + j]; }}",
        f"{EACH} {{ float w = rsqrtf(a[k * 32 + k]); __syncthreads(); if (i >= k) a[i * 32 + k] *= w; __syncthreads(); for (int v = k + 1; v <= i; v++) a[i * 32 + v] -= a[i * 32 + k] * a[v * 32 + k]; __syncthreads(); }}",
    ],
    "a QR factorisation": [
        f"""{EACH} {{ float s = 0; for (int j = 0; j < m; j++) s += a[j * n + k] * a[j * n + k];
        c[k * n + k] = sqrtf(s); for (int j = 0; j < m; j++) b[j * n + k] = a[j * n + k] / c[k * n + k];
        {BELOW} {{ c[k * n + u] = 0; for (int j = 0; j < m; j++) c[k * n + u] += b[j * n + k] * a[j * n + u];
        for (int j = 0; j < m; j++) a[j * n + u] -= b[j * n + k] * c[k * n + u]; }} }}""",
        f"""{EACH} {{ float s = 0; for (int j = k; j < m; j++) {{ x[j] = a[j * n + k]; s += x[j] * x[j]; }}
        float norm = sqrtf(s), tau = 1 / (s + norm * x[k]); x[k] += norm;
        for (int u = k; u < n; u++) {{ float w = 0; for (int j = k; j < m; j++) w += x[j] * a[j * n + u];
        for (int j = k; j < m; j++) a[j * n + u] -= tau * w * x[j]; }} }}""",
    ],
    "a triangular solve": [
        f"{EACH} {{ float s = b[k]; for (int j = 0; j < k; j++) s -= a[k * n + j] * x[j]; x[k] = s / a[k * n + k]; }}",
        f"for (int k = n - 1; k >= 0; k--) {{ float s = 0; {BELOW} s += a[u * n + k] * x[u * m + i]; x[k * m + i] = (x[k * m + i] - s) / a[k * n + k]; }}",
        f"{EACH} {{ if (i == k) x[k] /= a[k * n + k]; __syncthreads(); if (i > k) x[i] -= a[i * n + k] * x[k]; __syncthreads(); }}",
    ],
    "an FFT": [
        """for (int g = 1; g < n; g <<= 1) { int j = i / g * 2 * g + i % g; float s, w; sincospif(-float(i % g) / g, &s, &w);
        float u = w * x[j + g] - s * y[j + g], v = w * y[j + g] + s * x[j + g];
        x[j + g] = x[j] - u; y[j + g] = y[j] - v; x[j] += u; y[j] += v; __syncthreads(); }""",
        """float2 *z = (float2 *)x; for (int g = n / 2; g; g /= 2) for (int k = 0; k < n; k += 2 * g) for (int j = 0; j < g; j++) {
        float2 u = z[k + j], v = z[k + j + g], e = {u.x - v.x, u.y - v.y}; float w = a[j * n / g], s = b[j * n / g];
        z[k + j] = make_float2(u.x + v.x, u.y + v.y); z[k + j + g] = make_float2(e.x * w - e.y * s, e.x * s + e.y * w); }""",
        """for (int k = 0; k < m; k++) { int g = 1 << k, j = p[i] + i % g; float u = a[i] * x[j + g] - b[i] * y[j + g], v = a[i] * y[j + g] + b[i] * x[j + g];
        float w = x[j], s = y[j]; x[j] = w + u; y[j] = s + v; x[j + g] = w - u; y[j + g] = s - v; __syncthreads(); }""",
    ],
    "a recursive": [
        "for (int k = 1; k < n; k++) y[k] = x[k] - a[0] * y[k - 1]; for (int k = n - 2; k >= 0; k--) y[k] -= a[0] * y[k + 1];",
        f"float u = 0, v = 0; {EACH} {{ float w = b[0] * x[k] + u; u = b[1] * x[k] - a[1] * w + v; v = b[2] * x[k] - a[2] * w; y[k] = w; }}",
        "for (int k = 2; k < n; k++) y[k * m + i] = x[k * m + i] + 1.2f * y[(k - 1) * m + i] - 0.5f * y[(k - 2) * m + i];",
    ],
    "a reduction by a tree": [
        f"{SHARED} volatile float *v = s; if (t < 8) {{ v[t] += v[t + 8]; v[t] += v[t + 4]; v[t] += v[t + 2]; v[t] += v[t + 1]; }} y[i] = s[0];"
    ],
    "a median": [
        FEW + "y[i] = v[4];",
        f"float v[99]; {EACH} v[k] = x[i + k]; for (int k = 1; k < n; k++) {{ float w = v[k]; int j = k; for (; j && v[j - 1] > w; j--) v[j] = v[j - 1]; v[j] = w; }} y[i] = v[n / 2];",
    ],
    "a tridiagonal solve": [
        "for (int k = 1; k < n; k++) y[k] = (x[k] - a[k] * y[k - 1]) * b[k]; for (int k = n - 2; k >= 0; k--) y[k] -= c[k] * y[k + 1];",
        """for (int k = 1; k < n; k++) { float w = a[k] / b[k - 1]; b[k] -= w * c[k - 1]; d[k] -= w * d[k - 1]; }
        x[n - 1] = d[n - 1] / b[n - 1]; for (int k = n - 2; k >= 0; k--) x[k] = (d[k] - c[k] * x[k + 1]) / b[k];""",
        """for (int k = 1; k < n; k++) { int e = k * m + i; float w = 1 / (b[e] - a[e] * c[e - m]); c[e] *= w; d[e] = (d[e] - a[e] * d[e - m]) * w; }
        for (int k = n - 2; k >= 0; k--) d[k * m + i] -= c[k * m + i] * d[(k + 1) * m + i];""",
        """float up[64], u = 0, v = 0; int e = i;
        for (int k = 0; k < n; k++, e += m) { float w = b[e] - a[e] * u; up[k] = u = c[e] / w; x[e] = v = (d[e] - a[e] * v) / w; }
        for (int k = n - 2; k >= 0; k--) { e -= m; v = x[e] - up[k] * v; x[e] = v; }""",
        """for (int g = 1; g < n; g *= 2) { int l = max(i - g, 0), h = min(i + g, n - 1);
        float u = a[i] / b[l], v = c[i] / b[h], nb = b[i] - c[l] * u - a[h] * v, nd = d[i] - d[l] * u - d[h] * v, na = -a[l] * u, nc = -c[h] * v;
        __syncthreads(); a[i] = na; b[i] = nb; c[i] = nc; d[i] = nd; __syncthreads(); } x[i] = d[i] / b[i];""",
    ],
    "a sort": [
        "int j = i ^ m; if (j > i && (x[i] > x[j]) == ((i & n) == 0)) { float w = x[i]; x[i] = x[j]; x[j] = w; }",
        f"{SHARED} {EACH} {{ int j = 2 * t + k % 2; float u = s[j], v = s[j + 1]; s[j] = fminf(u, v); s[j + 1] = fmaxf(v, u); __syncthreads(); }} y[i] = s[t];",
        f"{EACH} {{ float key = x[k]; int j = k - 1; while (j >= 0 && x[j] > key) {{ x[j + 1] = x[j]; j--; }} x[j + 1] = key; }}",
        f"{EACH} {{ int least = k; {BELOW} if (x[u] < x[least]) least = u; float w = x[k]; x[k] = x[least]; x[least] = w; }}",
        f"int rank = 0; {EACH} if (x[k] < x[i] || (x[k] == x[i] && k < i)) rank++; y[rank] = x[i];",
    ],
    "a merge": [
        "int u = 0, v = 0, k = 0; while (u < n && v < m) { if (a[u] <= b[v]) y[k++] = a[u++]; else y[k++] = b[v++]; }"
    ],
    "a binary search": [
        "int l = 0, h = n; while (l < h) { int k = (l + h) / 2; if (a[k] < x[i]) l = k + 1; else h = k; } p[i] = l;",
        "int l = 0, h = n - 1; while (l <= h) { int k = l + ((h - l) >> 1); if (q[k] == r[i]) { p[i] = k; return; } if (q[k] < r[i]) l = k + 1; else h = k - 1; }",
        "int l = 0; for (int g = n / 2; g > 0; g >>= 1) if (a[l + g] <= x[i]) l += g; y[i] = b[l];",
    ],
    "a linear search": [
        "int k = 0; while (k < n && a[k] < x[i]) k++; p[i] = k;",
        f"int at = -1; {EACH} if (q[k] == r[i]) {{ at = k; break; }} p[i] = at;",
    ],
    "a stream compaction": [
        "if (x[i] > 0) y[atomicAdd(p, 1)] = x[i];",
        "if (i >= n || x[i] == 0) return; int at = atomicAdd(p, 1); if (at < m) q[at] = i;",
        f"int kept = 0; {EACH} if (x[k] > 0) y[kept++] = x[k]; *p = kept;",
        f"{EACH} {{ if (x[k] <= 0) continue; *y++ = x[k]; }}",
    ],
    "a scan": [
        f"{SHARED} for (int g = 1; g < n; g *= 2) {{ float w = t >= g ? s[t - g] : 0; __syncthreads(); s[t] += w; __syncthreads(); }} y[i] = s[t];",
        f"{SHARED} int o = 0; for (int g = 1; g < n; g <<= 1) {{ o = 1 - o; if (t >= g) s[o * n + t] = s[(1 - o) * n + t] + s[(1 - o) * n + t - g]; else s[o * n + t] = s[(1 - o) * n + t]; __syncthreads(); }} y[i] = s[o * n + t];",
        f"""{SHARED} int g = 1;
        for (int h = n >> 1; h > 0; h >>= 1) {{ __syncthreads(); if (t < h) s[g * (2 * t + 2) - 1] += s[g * (2 * t + 1) - 1]; g *= 2; }}
        if (t == 0) s[n - 1] = 0;
        for (int h = 1; h < n; h *= 2) {{ g >>= 1; __syncthreads(); if (t < h) {{ int u = g * (2 * t + 1) - 1, v = u + g; float w = s[u]; s[u] = s[v]; s[v] += w; }} }}
        y[i] = s[t];""",
        "float v = x[i]; for (int g = 1; g < 32; g *= 2) { float w = __shfl_up_sync(~0u, v, g); if (i % 32 >= g) v += w; } y[i] = v;",
        f"{SHARED} {EACH} {{ int g = 1 << k; float w = t >= g ? s[t - g] : 0; __syncthreads(); s[t] += w; __syncthreads(); }} y[i] = s[t];",
    ],
    "random numbers": [
        f"unsigned s = p[i]; {EACH} {{ s = s * 1664525u + 1013904223u; y[k * m + i] = s * 0x1p-32f; }}",
        f"unsigned s = i + 1; float sum = 0; {EACH} {{ s ^= s << 13; s ^= s >> 17; s ^= s << 5; sum += s; }} y[i] = sum;",
    ],
}

NEAR_MISSES = {
    "a size from memory": "y[i] = x[i * p[0] + p[1]];",
    "a table of constants": "const int o[3] = {-1, 0, 4}; float s = 0; for (int k = 0; k < 3; k++) s += x[i + o[k]]; y[i] = s;",
    "a chase of pointers": f"int j = i; {EACH} j = p[j]; q[i] = j;",
    "a decision tree": f"int j = 0; {EACH} j = 2 * j + 1 + (x[i] > a[j]); y[i] = a[j];",
    "an interpolation": "int u = a[i], v = b[i]; float w = a[i] - u; y[i] = (1 - w) * x[v * m + u] + w * x[v * m + u + 1];",
    "a step of a graph's search": f"if (r[i] == m) {ROWS} if (r[q[e]] < 0) r[q[e]] = m + 1;",
    "a sparse substitution": "for (int k = 0; k < n; k++) { float s = b[k]; for (int e = p[k]; e < p[k + 1]; e++) s -= a[e] * x[q[e]]; x[k] = s / d[k]; }",
    "a ragged copy": f"{ROWS} y[e] = x[i];",
    "a ragged running sum": f"float s = 0; {ROWS} y[e] = s += x[e];",
    "a ragged update": f"{ROWS} y[e] += x[i];",
    "a sum up to a sentinel": "float s = 0; for (int k = p[i]; x[k] >= 0; k++) s += x[k]; y[i] = s;",
    "a filling of buckets": "q[p[i] * m + atomicAdd(&r[p[i]], 1)] = i;",
    "a queue of work": "y[atomicAdd(p, 1)] = x[i];",
    "a count": "if (x[i] > 0) atomicAdd(p, 1);",
    "a swap of rows": "int j = p[blockIdx.x]; float w = a[j * n + i]; a[j * n + i] = a[m * n + i]; a[m * n + i] = w;",
    "a pivot": f"int j = 0; {EACH} if (a[k * n] > a[j * n]) j = k; {EACH} {{ float w = a[j * n + k]; a[j * n + k] = a[k]; a[k] = w; }}",
    "a transposition in place": f"{EACH} if (k < i) {{ float w = a[i * n + k]; a[i * n + k] = a[k * n + i]; a[k * n + i] = w; }}",
    "the least few": FEW + "for (int k = 0; k < 3; k++) y[3 * i + k] = v[k];",
    "a range of a few": FEW + "y[i] = v[7] - v[1];",
    "a rotation of pairs": f"{EACH} {{ float u = x[i + k], v = y[i + k]; x[i + k] = a[k] * u - b[k] * v; y[i + k] = b[k] * u + a[k] * v; }}",
    "a triangular product in place": f"{EACH} {{ float s = 0; {BELOW} s += a[k * n + u] * x[u]; x[k] = a[k * n + k] * x[k] + s; }}",
    "an all-pole filter": f"{EACH} {{ float s = x[k]; for (int j = 1; j <= k; j++) s -= a[j] * y[k - j]; y[k] = s / a[0]; }}",
    "a blend both ways": "for (int k = 1; k < n; k++) y[k] = x[k] + a[k] * y[k - 1]; for (int k = n - 2; k >= 0; k--) y[k] += a[k] * y[k + 1];",
    "a heap": "int j = m; while (j > 0 && x[(j - 1) / 2] < x[j]) { float w = x[j]; x[j] = x[(j - 1) / 2]; x[(j - 1) / 2] = w; j = (j - 1) / 2; }",
    "an argmax": f"int j = 0; {EACH} if (x[k] > x[j]) j = k; p[i] = j;",
    "a root by bisection": f"float l = 0, h = 1; {EACH} {{ float w = (l + h) / 2; if (w * w < x[i]) l = w; else h = w; }} y[i] = l;",
    "a tree of sums": f"{SHARED} for (int g = n / 2; g; g /= 2) {{ if (t < g) s[t] += s[t + g]; __syncthreads(); }} y[i] = s[0];",
    "a rising tree": f"{SHARED} for (int g = 1; g < n; g *= 2) {{ if (t % (2 * g) == 0) s[t] += s[t + g]; __syncthreads(); }} y[i] = s[0];",
    "half of a scan": f"{SHARED} for (int g = 1; g < n; g *= 2) {{ int j = 2 * g * (t + 1) - 1; if (j < n) s[j] += s[j - g]; __syncthreads(); }} y[i] = s[n - 1];",
    "a tree to the last thread": f"{SHARED} for (int g = 1; g < n; g *= 2) {{ if ((t + 1) % (2 * g) == 0) s[t] += s[t - g]; __syncthreads(); }} y[i] = s[n - 1];",
    "butterflies": f"{SHARED} for (int g = 1; g < n; g *= 2) {{ int j = t / g * 2 * g + t % g; float u = s[j], v = s[j + g]; s[j] = u + v; s[j + g] = u - v; __syncthreads(); }} y[i] = s[t];",
    "shortest paths": f"{EACH} for (int v = 0; v < n; v++) a[i * n + v] = fminf(a[i * n + v], a[i * n + k] + a[k * n + v]);",
    "a product in place": f"{EACH} for (int v = 0; v < n; v++) a[i * n + v] -= a[i * n + k] * a[k * n + v];",
    "Gauss and Seidel's sweep": f"{EACH} {{ float s = b[k]; for (int j = 0; j < n; j++) if (j != k) s -= a[k * n + j] * x[j]; x[k] = s / a[k * n + k]; }}",
    "two sweeps of it": f"{EACH} {{ float s = b[k]; for (int j = 0; j < k; j++) s -= a[k * n + j] * x[j]; {BELOW} s -= a[k * n + u] * x[u]; x[k] = s / a[k * n + k]; }}",
    "a correlation matrix": f"{EACH} {{ a[i * n + k] -= x[k]; a[i * n + k] /= sqrtf(y[k]); }} {EACH} for (int j = 0; j < n; j++) c[i * n + k] += a[i * n + j] * a[k * n + j];",
    "conjugate gradients": f"""x += i * n; for (int step = 0; step < m; step++) {{ float s = 0, w = 0; {EACH} {{ s += a[i * n + k] * a[i * n + k]; w += b[i * n + k] * a[i * n + k]; }}
    {EACH} a[i * n + k] -= w / s * b[i * n + k]; y[i] = sqrtf(s); }}""",
    "a continued fraction": f"float s = 1; {EACH} s = b[k] - a[k] / s; y[i] = s;",
    "a delay line": f"float u = 0, v = 0; {EACH} {{ y[k] = a[0] * x[k] + a[1] * u + a[2] * v; v = u; u = x[k]; }}",
    "an oscillator": f"float u = 1, v = 0; {EACH} {{ float w = a[0] * u - a[1] * v; v = a[1] * u + a[0] * v; u = w; y[k] = u * x[k]; }}",
    "a recurrent unit": f"float s = 0; {EACH} y[k] = s = tanhf(a[0] * s + x[k]);",
    "Goertzel's sum": f"float u = 0, v = 0; {EACH} {{ float w = x[k] + a[i] * u - v; v = u; u = w; }} y[i] = u;",
    "a hash": f"unsigned h = 2166136261u; {EACH} h = (h ^ p[i * n + k]) * 16777619u; q[i] = h;",
    "a power": f"int w = 1; {EACH} w = w * 3 % m; q[i] = w;",
    "an orbit": "float u = 0; int k = 0; while (k < n && u * u < 4) { u = u * u + x[i]; k++; } p[i] = k;",
}


def source_of(body):
    return f"""__global__ void k(float *a, float *b, float *c, float *d, float *x, float *y, int *p, int *q, int *r, int n, int m) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    {body}
}}"""
