// The triple loop of docs/kernels.md, which its author launched on one thread.
__global__ void triple_loop(const float* A, const float* B, const float* C, float* D, int sz1,
                            int sz2, int sz3, int sz4) {
  for (int i = 0; i < sz2; i++)
    for (int j = 0; j < sz1; j++) {
      float s = 0;
      for (int k = 0; k < sz3; k++) s += A[(k * sz4 + i) * sz1 + j] * B[k * sz1 + j];
      D[i * sz1 + j] = s < 0 ? s * C[0] : s;
    }
}
